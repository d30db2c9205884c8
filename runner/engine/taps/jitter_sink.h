#pragma once

#include "inputs/subject.h"

namespace lockstep {

// Multiplies every floating tap by 1 + epsilon / 2 * normal before the forward goes on, as if it had been
// rounded once more. How far that moves the later taps measures the model's noise without a wider dtype.
class JitterSink final : public TapSink {
 public:
  // Passes on the taps that `taps` wants, as they were before their own jitter.
  JitterSink(TapSink& taps, int64_t seed) : taps_(taps), seed_(seed) {}

  // A tap that the case does not select is rounded all the same.
  bool wants(std::string_view /*tap*/) const override { return true; }
  bool wants_all() const override { return true; }
  void add(TapPiece piece) override;
  void meet_peers() override { taps_.meet_peers(); }
  bool intervenes() const override { return true; }
  bool probes(std::string_view tap) const override { return taps_.intervenes() && taps_.probes(tap); }
  std::optional<Array> substitute(const TapPiece& piece) override;

 private:
  TapSink& taps_;
  int64_t seed_;
  Array latest_;
};

}  // namespace lockstep
