#pragma once

#include <vector>

#include "core/checksum.h"
#include "rank/execution.h"

namespace lockstep {

// Passes a rank's taps on, and keeps a checksum of each output, to compare it with another execution's.
class OutputChecksums final : public TapSink {
 public:
  explicit OutputChecksums(TapSink& taps) : taps_(taps) {}

  bool wants(std::string_view tap) const override { return taps_.wants(tap); }
  bool wants_all() const override { return taps_.wants_all(); }
  void add(TapPiece piece) override;
  void meet_peers() override { taps_.meet_peers(); }
  bool intervenes() const override { return taps_.intervenes(); }
  bool probes(std::string_view tap) const override { return taps_.probes(tap); }
  std::optional<Array> substitute(const TapPiece& piece) override { return taps_.substitute(piece); }

  // Returns those since the last call.
  std::vector<uint64_t> take() { return std::exchange(checksums_, {}); }

 private:
  TapSink& taps_;
  std::vector<uint64_t> checksums_;
};

// One request to a model, with this rank's pieces of its outputs.
struct Served {
  ForwardReport report;
  std::vector<TapPiece> outputs;

  std::vector<uint64_t> checksums() const;
  // The relative error of each output of `other`. It is 0 only for equal bits.
  std::vector<double> distances_to(const Served& other) const;
};

// Collective. Runs a batch, or the warm-up request of that batch, without comparing it.
Served serve_request(const Model& model, Subject& subject, RunGroup& group, int64_t batch,
                     ForwardOptions options, bool is_warm_up = false);

}  // namespace lockstep
