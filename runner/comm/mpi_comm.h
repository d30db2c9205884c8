#pragma once

#include <mpi.h>

#include <chrono>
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

  // Collective over `members` alone.
  std::unique_ptr<MpiComm> subset(const std::vector<int>& members) const;

 private:
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
};

// MPI's own waits spin, which starves the working ranks when there are more ranks than cores.
// Returns false if `patience` ran out first.
bool wait_sleeping(MPI_Request& request, std::optional<std::chrono::milliseconds> patience = std::nullopt);

}  // namespace lockstep
