// An atomic counter in shared memory, which the ranks of one host use to divide work.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>

#include "comm/mpi_comm.h"

namespace lockstep {

// It does not use an MPI window, because a cluster's MPI may be configured without one-sided support. If the
// ranks cannot share memory, as in separate containers, each gets a private counter.
class HostCounter {
 public:
  // Collective over `host`. The counter starts at 0.
  explicit HostCounter(const MpiComm& host);

  // The world ranks that share the counter.
  const std::set<int>& members() const { return members_; }
  // Increments the counter if it equals `value`, and returns true if it did.
  bool advance_from(uint64_t value) { return number_->compare_exchange_strong(value, value + 1); }

 private:
  std::set<int> members_;
  std::shared_ptr<std::atomic<uint64_t>> number_;
};

}  // namespace lockstep
