#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>

#include "comm/mpi_comm.h"

namespace lockstep {

// A number in memory that the ranks of a host share. An MPI window would do, but a site's choice of one-sided
// component may not offer one. Where they can't share memory, as in separate containers, each has its own.
class HostCounter {
 public:
  // Collective. It starts at 0.
  explicit HostCounter(const MpiComm& host);

  // The ranks that share it, as the world numbers them.
  const std::set<int>& members() const { return members_; }
  // Adds 1 if it is `value`, and says whether it did.
  bool advance_from(uint64_t value) { return number_->compare_exchange_strong(value, value + 1); }

 private:
  std::set<int> members_;
  std::shared_ptr<std::atomic<uint64_t>> number_;
};

}  // namespace lockstep
