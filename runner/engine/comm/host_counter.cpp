#include "comm/host_counter.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <random>
#include <string>

#include "os/file_io.h"

namespace lockstep {
namespace {

using SharedNumber = std::atomic<uint64_t>;
static_assert(SharedNumber::is_always_lock_free);

// Returns null on failure.
std::shared_ptr<SharedNumber> map_number(const std::string& name, bool makes_it) {
  const FileDescriptor memory(shm_open(name.c_str(), makes_it ? O_RDWR | O_CREAT | O_EXCL : O_RDWR, 0600));
  // Allocate now: if /dev/shm is full, the first write to an unallocated page raises SIGBUS.
  if (memory.get() < 0 || posix_fallocate(memory.get(), 0, sizeof(SharedNumber)) != 0) return nullptr;
  void* start = mmap(nullptr, sizeof(SharedNumber), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<SharedNumber*>(start), [](SharedNumber* number) { munmap(number, sizeof *number); }};
}

// Collective. If any rank fails to map the counter, all ranks return null.
std::shared_ptr<SharedNumber> share_number(const MpiComm& host) {
  std::random_device random;
  uint64_t token = (uint64_t{random()} << 32U) | random();
  const auto name = [&] { return fmt::format("/lockstep-{:016x}", token); };
  std::shared_ptr<SharedNumber> number = host.rank() == 0 ? map_number(name(), true) : nullptr;
  MPI_Bcast(&token, 1, MPI_UINT64_T, 0, host.get());
  if (host.rank() > 0) number = map_number(name(), false);
  int all_have_it = number ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_INT, MPI_MIN, host.get());
  if (host.rank() == 0) shm_unlink(name().c_str());
  return all_have_it == 1 ? number : nullptr;
}

}  // namespace

HostCounter::HostCounter(const MpiComm& host) : number_(host.size() > 1 ? share_number(host) : nullptr) {
  const std::vector<int> ranks = host.world_ranks();
  if (number_) {
    members_.insert(ranks.begin(), ranks.end());
  } else {
    members_.insert(ranks[host.rank()]);
    number_ = std::make_shared<SharedNumber>(0);
  }
}

}  // namespace lockstep
