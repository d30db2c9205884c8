#include "comm/host_counter.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <random>
#include <string>

#include "os/file_io.h"

namespace lockstep {
namespace {

using SharedCounter = std::atomic<uint64_t>;
static_assert(SharedCounter::is_always_lock_free);

// Returns null on failure.
std::shared_ptr<SharedCounter> map_counter(const std::string& name, bool create) {
  const FileDescriptor memory(shm_open(name.c_str(), create ? O_RDWR | O_CREAT | O_EXCL : O_RDWR, 0600));
  // Allocate now: if /dev/shm is full, the first write to an unallocated page raises SIGBUS.
  if (memory.get() < 0 || posix_fallocate(memory.get(), 0, sizeof(SharedCounter)) != 0) return nullptr;
  void* start = mmap(nullptr, sizeof(SharedCounter), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<SharedCounter*>(start), [](SharedCounter* number) { munmap(number, sizeof *number); }};
}

// Collective. If any rank fails to map the counter, all ranks return null.
std::shared_ptr<SharedCounter> share_counter(const MpiComm& host) {
  std::random_device random;
  uint64_t token = (uint64_t{random()} << 32U) | random();
  const auto name = [&] { return fmt::format("/lockstep-{:016x}", token); };
  std::shared_ptr<SharedCounter> number = host.rank() == 0 ? map_counter(name(), true) : nullptr;
  MPI_Bcast(&token, 1, MPI_UINT64_T, 0, host.get());
  if (host.rank() > 0) number = map_counter(name(), false);
  int all_have_it = number ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_INT, MPI_MIN, host.get());
  if (host.rank() == 0) shm_unlink(name().c_str());
  return all_have_it == 1 ? number : nullptr;
}

}  // namespace

HostCounter::HostCounter(const MpiComm& host) : number_(host.size() > 1 ? share_counter(host) : nullptr) {
  const std::vector<int> ranks = host.world_ranks();
  if (number_) {
    members_.insert(ranks.begin(), ranks.end());
  } else {
    members_.insert(ranks[host.rank()]);
    number_ = std::make_shared<SharedCounter>(0);
  }
}

}  // namespace lockstep
