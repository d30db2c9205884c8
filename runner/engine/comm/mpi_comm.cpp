#include "comm/mpi_comm.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "comm/waiting.h"

namespace lockstep {
namespace {

constexpr int kBytesTag = 1;

}  // namespace

std::vector<std::span<std::byte>> split_bytes(void* start, const std::vector<int64_t>& counts,
                                              size_t element_size) {
  std::vector<std::span<std::byte>> parts;
  parts.reserve(counts.size());
  auto* next = static_cast<std::byte*>(start);
  for (const int64_t count : counts) next += parts.emplace_back(next, count * element_size).size();
  return parts;
}

MpiComm::MpiComm(MPI_Comm owned, size_t largest_call) : comm_(owned), largest_call_(largest_call) {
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
  return std::make_unique<MpiComm>(made, largest_call_);
}

std::vector<std::span<std::byte>> MpiComm::pieces(std::span<std::byte> bytes, size_t element_size) const {
  const size_t step = std::max<size_t>(1, largest_call_ / element_size) * element_size;
  std::vector<std::span<std::byte>> all;
  for (size_t done = 0; done < bytes.size(); done += step)
    all.push_back(bytes.subspan(done, std::min(step, bytes.size() - done)));
  return all;
}

void MpiComm::all_gather(std::span<const std::byte> mine,
                         const std::vector<std::span<std::byte>>& parts) const {
  std::byte* const start = parts.front().data();
  const size_t total = parts.back().data() + parts.back().size() - start;
  if (total == 0) return;
  if (!fits_one_call(total)) {
    std::ranges::copy(mine, parts[rank_].begin());
    for (int root = 0; root < size_; ++root) {
      for (const std::span<std::byte> piece : pieces(parts[root]))
        MPI_Bcast(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, root, comm_);
    }
    return;
  }
  std::vector<int> sizes;
  std::vector<int> offsets;
  for (const std::span<std::byte> part : parts) {
    sizes.push_back(static_cast<int>(part.size()));
    offsets.push_back(static_cast<int>(part.data() - start));
  }
  MPI_Allgatherv(mine.data(), static_cast<int>(mine.size()), MPI_BYTE, start, sizes.data(), offsets.data(),
                 MPI_BYTE, comm_);
}

void MpiMessages::receive(int peer, std::span<std::byte> bytes) {
  for (const std::span<std::byte> piece : comm_.pieces(bytes)) {
    MPI_Irecv(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, peer, kBytesTag, comm_.get(),
              &requests_.emplace_back());
  }
}

void MpiMessages::send(int peer, std::span<std::byte> bytes) {
  for (const std::span<std::byte> piece : comm_.pieces(bytes)) {
    MPI_Isend(piece.data(), static_cast<int>(piece.size()), MPI_BYTE, peer, kBytesTag, comm_.get(),
              &requests_.emplace_back());
  }
}

void MpiMessages::wait() {
  if (requests_.empty()) return;
  MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
  requests_.clear();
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
