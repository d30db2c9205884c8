#pragma once

#include <cstdint>

namespace lockstep {

// While it lives, hashes each LibTorch operator that this thread runs, with its inputs' shapes and types.
// A thread has one at a time.
class OperatorRecord {
 public:
  OperatorRecord();
  ~OperatorRecord();
  OperatorRecord(const OperatorRecord&) = delete;
  OperatorRecord& operator=(const OperatorRecord&) = delete;

  uint64_t hash() const { return hash_; }

 private:
  uint64_t hash_ = 0;
  uint64_t callback_;
};

}  // namespace lockstep
