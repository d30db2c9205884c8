#include "comm/mpi_comm.h"

#include <algorithm>
#include <thread>

namespace lockstep {

MpiComm::MpiComm(MPI_Comm owned) : comm_(owned) {
  MPI_Comm_rank(comm_, &rank_);
  MPI_Comm_size(comm_, &size_);
}

MpiComm::~MpiComm() { MPI_Comm_free(&comm_); }

std::unique_ptr<MpiComm> MpiComm::subset(const std::vector<int>& members) const {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group chosen = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  MPI_Comm_group(comm_, &all);
  MPI_Group_incl(all, static_cast<int>(members.size()), members.data(), &chosen);
  MPI_Comm_create_group(comm_, chosen, 0, &made);
  MPI_Group_free(&chosen);
  MPI_Group_free(&all);
  return std::make_unique<MpiComm>(made);
}

bool wait_sleeping(MPI_Request& request, std::optional<std::chrono::milliseconds> patience) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return true;
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (patience && waited > *patience) return false;
    // Sleeping for a small share of the time so far keeps short waits prompt and long ones cheap.
    if (waited > 50us) std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 2ms));
  }
}

}  // namespace lockstep
