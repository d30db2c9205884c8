// An owning wrapper for MPI_Comm, and waits that sleep instead of spinning.
#pragma once

#include <mpi.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace lockstep {

class MpiComm {
 public:
  explicit MpiComm(MPI_Comm owned);
  ~MpiComm();
  MpiComm(const MpiComm&) = delete;
  MpiComm& operator=(const MpiComm&) = delete;

  MPI_Comm get() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // The world rank of each member, in rank order.
  std::vector<int> world_ranks() const;

  // Creates a communicator for `members`. Only those ranks call it.
  std::unique_ptr<MpiComm> subset(const std::vector<int>& members) const;

 private:
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
};

// Polls `is_done` until it returns true. Returns false on timeout.
bool poll_sleeping(const std::function<bool()>& is_done,
                   std::optional<std::chrono::duration<double>> timeout);

// Replaces MPI_Wait, which spins and starves busy ranks if ranks outnumber cores. Returns false on timeout.
bool wait_sleeping(MPI_Request& request, std::optional<std::chrono::milliseconds> timeout = std::nullopt);

}  // namespace lockstep
