#pragma once

#include <mpi.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace lockstep {

// Owns one MPI communicator.
class MpiComm {
 public:
  explicit MpiComm(MPI_Comm owned);
  ~MpiComm();
  MpiComm(const MpiComm&) = delete;
  MpiComm& operator=(const MpiComm&) = delete;

  MPI_Comm get() const { return comm_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  // Each of its ranks, as the world numbers them.
  std::vector<int> world_ranks() const;

  // Collective over `members` alone.
  std::unique_ptr<MpiComm> subset(const std::vector<int>& members) const;

 private:
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
};

// Asks until the answer is yes. Returns false if `patience` ran out first.
bool poll_sleeping(const std::function<bool()>& is_done,
                   std::optional<std::chrono::duration<double>> patience);

// MPI's own waits spin, which starves the working ranks when there are more ranks than cores.
// Returns false if `patience` ran out first.
bool wait_sleeping(MPI_Request& request, std::optional<std::chrono::milliseconds> patience = std::nullopt);

}  // namespace lockstep
