// Fingerprints the operators of a forward, to check that a patch changed something.
#pragma once

#include <cstdint>

namespace lockstep {

// While it exists, hashes each LibTorch operator that this thread runs, with its input shapes and dtypes. At
// most one per thread.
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
