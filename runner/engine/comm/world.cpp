#include "comm/world.h"

#include <unistd.h>

#include <array>
#include <fstream>
#include <map>
#include <numeric>

#include "comm/host_counter.h"
#include "comm/mpi_comm.h"
#include "comm/shared_memory.h"

namespace lockstep {
namespace {

constexpr int kBarrierTag = 2;

// Initialises and finalises MPI. Other threads (the watchdog, LibTorch's pool) never call MPI.
class Library {
 public:
  Library() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  }
  ~Library() { MPI_Finalize(); }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
};

MPI_Comm copy_of_world() {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  return copy;
}

MPI_Comm ranks_of_this_host() {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  return host;
}

std::vector<int> processes_of(const MpiComm& host) {
  std::vector<int> processes(host.size());
  const int own = getpid();
  MPI_Allgather(&own, 1, MPI_INT, processes.data(), 1, MPI_INT, host.get());
  return processes;
}

// A sleeping barrier for `count` ranks from `first` on, which may have no communicator yet.
void sleeping_barrier(const MpiComm& world, int first, int count) {
  const auto notify = [&](int rank) { MPI_Send(nullptr, 0, MPI_BYTE, rank, kBarrierTag, world.get()); };
  const auto await = [&](int rank) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(nullptr, 0, MPI_BYTE, rank, kBarrierTag, world.get(), &request);
    wait_sleeping(request);
  };
  if (world.rank() != first) {
    notify(first);
    await(first);
    return;
  }
  for (int rank = first + 1; rank < first + count; ++rank) await(rank);
  for (int rank = first + 1; rank < first + count; ++rank) notify(rank);
}

}  // namespace

struct World::State {
  Library library;
  MpiComm all{copy_of_world()};
  MpiComm host{ranks_of_this_host()};
  HostCounter claims{host};
  std::vector<int> processes = processes_of(host);
  std::map<std::pair<int, int>, RunGroup> groups;
};

World::World() : state_(std::make_unique<State>()) {
  if (size() > 1) return;
  // A single rank may have no launcher to remove these files, and no peer needs them.
  for (const std::string& segment : mapped_segments()) unlink(segment.c_str());
}

// Wait in a sleeping barrier, because MPI_Finalize would spin until the slowest rank arrives.
World::~World() { sleeping_barrier(state_->all, 0, size()); }

int World::rank() const { return state_->all.rank(); }
int World::size() const { return state_->all.size(); }
int World::local_rank() const { return state_->host.rank(); }
int World::local_size() const { return state_->host.size(); }
const std::vector<int>& World::local_processes() const { return state_->processes; }

std::string World::host() {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  MPI_Get_processor_name(name.data(), &length);
  return name.data();
}

std::string World::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version(text.data());
  return version.substr(0, version.find_first_of(",\n"));
}

const std::set<int>& World::neighbours() const { return state_->claims.members(); }
bool World::claim(uint64_t number) { return state_->claims.advance_from(number); }

RunGroup& World::group(int first, int count) {
  sleeping_barrier(state_->all, first, count);
  const std::pair key{first, count};
  if (!state_->groups.contains(key)) {
    std::vector<int> members(count);
    std::iota(members.begin(), members.end(), first);
    state_->groups.emplace(key, state_->all.subset(members));
  }
  return state_->groups.at(key);
}

std::set<std::string> mapped_segments() {
  std::set<std::string> segments;
  std::ifstream maps("/proc/self/maps");
  for (std::string word; maps >> word;) {
    if (word.starts_with("/dev/shm/sm_segment.") || word.starts_with("/dev/shm/vader_segment."))
      segments.insert(word);
  }
  return segments;
}

}  // namespace lockstep
