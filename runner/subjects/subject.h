#pragma once

#include <cstdint>
#include <string_view>

#include "core/placement.h"
#include "subjects/inputs.h"

namespace lockstep {

// Where a forward's taps go. Every rank of a combination has one.
class TapSink {
 public:
  virtual ~TapSink() = default;

  // Asked first, so that unwanted taps are never copied.
  virtual bool wants(std::string_view tap) const = 0;
  // May wait for the other ranks' sinks.
  virtual void add(TapPiece piece) = 0;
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

// One rank's part of a model that is loaded, patched and laid out.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual ForwardReport forward(const Batch& batch, const ForwardOptions& options) = 0;
};

}  // namespace lockstep
