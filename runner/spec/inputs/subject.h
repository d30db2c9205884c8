#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/failure_cause.h"
#include "core/placement.h"
#include "inputs/inputs.h"

namespace lockstep {

// Where a forward's taps go. Every rank of a combination has one.
class TapSink {
 public:
  virtual ~TapSink() = default;

  // Asked first, so that unwanted taps are never copied.
  virtual bool wants(std::string_view tap) const = 0;
  // May wait for the other ranks' sinks.
  virtual void add(TapPiece piece) = 0;
  // A subject that waits for another process calls this every so often. Its ranks then need not add() at
  // the same taps, and they hear of each other's failures.
  virtual void meet_peers() {}

  // The rest is for `lockstep explain`, and is asked only of a sink that intervenes.
  virtual bool intervenes() const { return false; }
  // Whether to tap a value inside a module too: "blocks.0.attn[keys]".
  virtual bool probes(std::string_view /*tap*/) const { return false; }
  // What the forward goes on with in place of `piece`, of the same shape and type.
  virtual std::optional<Array> substitute(const TapPiece& /*piece*/) { return std::nullopt; }
};

struct ForwardOptions {
  // Null to take no taps.
  TapSink* taps = nullptr;
  bool record_operators = false;
};

struct ForwardReport {
  int64_t collectives = 0;
  // With `record_operators`: a hash of the operators that ran, and of their inputs' shapes and types.
  uint64_t operators = 0;
};

// A model in another process raised, or that process died. The other ranks are sure to be listening.
class SubjectFailed : public std::runtime_error {
 public:
  SubjectFailed(const std::string& reason, bool died, FailureCause cause = FailureCause::other)
      : std::runtime_error(reason), died_(died), cause_(cause) {}
  bool died() const { return died_; }
  FailureCause cause() const { return cause_; }

 private:
  bool died_;
  FailureCause cause_;
};

// One rank's part of a model that is loaded, patched and laid out.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual ForwardReport forward(const Batch& batch, const ForwardOptions& options) = 0;
  // The inputs of one sample, where the subject makes them itself.
  virtual Batch own_inputs(int64_t sample) { return {{sample, sample + 1}}; }
  // For run.json, after a forward: what runs the model, if that is not this program.
  virtual Json about() const { return {}; }
};

}  // namespace lockstep
