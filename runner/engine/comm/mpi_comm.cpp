#include "comm/mpi_comm.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "comm/waiting.h"

namespace lockstep {

MpiComm::MpiComm(MPI_Comm owned) : comm_(owned) {
  MPI_Comm_rank(comm_, &rank_);
  MPI_Comm_size(comm_, &size_);
}

MpiComm::~MpiComm() { MPI_Comm_free(&comm_); }

std::vector<int> MpiComm::world_ranks() const {
  MPI_Group own = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Comm_group(comm_, &own);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  std::vector<int> ranks(size_);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<int> in_world(size_);
  MPI_Group_translate_ranks(own, size_, ranks.data(), world, in_world.data());
  MPI_Group_free(&world);
  MPI_Group_free(&own);
  return in_world;
}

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

bool poll_sleeping(const std::function<bool()>& is_done,
                   std::optional<std::chrono::duration<double>> timeout) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    if (is_done()) return true;
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (timeout && waited > *timeout) return false;
    // Sleep for a fraction of the time waited so far: short waits end promptly, and long ones use little CPU.
    if (waited > 50us) std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 2ms));
  }
}

bool wait_sleeping(MPI_Request& request, std::optional<std::chrono::milliseconds> timeout) {
  const Waiting waiting;
  const auto is_done = [&] {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  };
  return poll_sleeping(is_done, timeout);
}

}  // namespace lockstep
