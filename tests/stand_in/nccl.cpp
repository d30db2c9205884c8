#include <gtest/gtest.h>

#include <cstring>
#include <set>
#include <utility>

#include "stand_in/nccl_group.h"
#include "stand_in/stand_in.h"

using lockstep::stand_in::Call;
using lockstep::stand_in::Fault;
using lockstep::stand_in::machine;

struct ncclComm {
  MPI_Comm ranks = MPI_COMM_NULL;
  int size = 0;
  // The communicator reports ncclInProgress for this many more polls.
  int polls_left = 0;
  bool has_started = false;
  // The calls to put on the stream after those polls.
  std::vector<Call> calls;
  cudaStream_t stream = nullptr;
};

namespace {

constexpr int kPolls = 3;
constexpr int kJoinTag = 7;

struct Group {
  bool is_open = false;
  ncclComm_t comm = nullptr;
};

Group& group() {
  static Group one;
  return one;
}

ncclResult_t reject(const char* why) {
  ADD_FAILURE() << why;
  return ncclInvalidUsage;
}

ncclResult_t add(const Call& call, ncclComm_t comm, cudaStream_t stream, ncclRedOp_t op = ncclSum) {
  if (!group().is_open) return reject("outside a group, a send blocks the receive that follows it");
  if (comm->polls_left > 0) return reject("the communicator is still in progress");
  if (call.other < 0 || call.other >= comm->size) return reject("there is no such rank");
  if (op != ncclSum) return reject("the reduction is not a sum");
  if (stream == nullptr) return reject("on the default stream nothing overlaps");
  if (stream->writes_awaited != machine().writes) return reject("the stream has not waited for its inputs");
  group().comm = comm;
  comm->calls.push_back(call);
  comm->stream = stream;
  return ncclSuccess;
}

// The world ranks of a new communicator. Its rank 0 collects them and sends them to the others.
std::vector<int> members_of(int leader, int size, int rank) {
  int own = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &own);
  std::vector<int> members(size, own);
  if (rank != 0) {
    MPI_Sendrecv(&rank, 1, MPI_INT, leader, kJoinTag, members.data(), size, MPI_INT, leader, kJoinTag + 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return members;
  }
  for (int joined = 1; joined < size; ++joined) {
    int place = 0;
    MPI_Status status;
    MPI_Recv(&place, 1, MPI_INT, MPI_ANY_SOURCE, kJoinTag, MPI_COMM_WORLD, &status);
    members.at(place) = status.MPI_SOURCE;
  }
  for (int i = 1; i < size; ++i)
    MPI_Send(members.data(), size, MPI_INT, members[i], kJoinTag + 1, MPI_COMM_WORLD);
  return members;
}

MPI_Comm connect(const std::vector<int>& members) {
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group chosen = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, static_cast<int>(members.size()), members.data(), &chosen);
  MPI_Comm_create_group(MPI_COMM_WORLD, chosen, 0, &made);
  MPI_Group_free(&chosen);
  MPI_Group_free(&world);
  return made;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION(2, 14, 3);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "peer lost" : "misuse";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  int leader = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &leader);
  std::memcpy(id->internal, &leader, sizeof(leader));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return reject("a blocking communicator's waits have no deadline");
  int leader = 0;
  std::memcpy(&leader, id.internal, sizeof(leader));
  MPI_Comm ranks = connect(members_of(leader, size, rank));
  std::vector<int> gpus(size);
  MPI_Allgather(&machine().current_gpu, 1, MPI_INT, gpus.data(), 1, MPI_INT, ranks);
  if (std::ssize(std::set(gpus.begin(), gpus.end())) != size) return reject("two ranks are on one GPU");
  *comm = new ncclComm{ranks, size, kPolls};
  ++machine().communicators;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const bool hangs = machine().fault == (comm->has_started ? Fault::enqueueing_hangs : Fault::start_up_hangs);
  const bool advances = comm->polls_left > 0 && !hangs;
  if (advances) --comm->polls_left;
  if (advances && comm->polls_left == 0) {
    if (std::exchange(comm->has_started, true)) {
      comm->stream->queue.emplace_back(
          [ranks = comm->ranks, calls = std::exchange(comm->calls, {})] { run_group(ranks, calls); });
    }
  }
  *state = comm->polls_left > 0 ? ncclInProgress : ncclSuccess;
  const bool is_running = comm->stream != nullptr && comm->stream->was_polled;
  if (is_running && machine().fault == Fault::peer_is_lost) *state = ncclSystemError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm->stream != nullptr) comm->stream->queue.clear();
  machine().abort_blocks.wait(true);
  // This is not the main thread, so it may not free the MPI communicator.
  delete comm;
  --machine().communicators;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  return std::exchange(group().is_open, true) ? reject("a group was left open") : ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Group ended = std::exchange(group(), {});
  if (!ended.is_open) return reject("no group is open");
  if (ended.comm == nullptr) return ncclSuccess;
  ended.comm->polls_left = kPolls;
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return add({Call::Kind::all_reduce, from, to, count, type}, comm, stream, op);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return add({Call::Kind::reduce, from, to, count, type, root}, comm, stream, op);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return add({Call::Kind::reduce_scatter, from, to, count, type}, comm, stream, op);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return add({Call::Kind::all_gather, from, to, count, type}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add({Call::Kind::broadcast, from, to, count, type, root}, comm, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add({Call::Kind::send, from, nullptr, count, type, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add({Call::Kind::receive, nullptr, to, count, type, peer}, comm, stream);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
