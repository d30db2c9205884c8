#include "comm/nccl_channel.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "comm/cuda_check.h"
#include "comm/mpi_comm.h"
#include "comm/nccl_communicator.h"

namespace lockstep {
namespace {

std::chrono::duration<double> nccl_timeout{600};
constexpr std::chrono::duration<double> kMinAbortTimeout{2};
constexpr std::chrono::duration<double> kMaxAbortTimeout{20};
std::atomic<int> unfinished_aborts = 0;

}  // namespace

void set_nccl_timeout(std::chrono::duration<double> timeout) { nccl_timeout = timeout; }

bool nccl_is_stuck() { return unfinished_aborts > 0; }

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress) throw std::runtime_error(ncclGetErrorString(result));
}

NcclChannel::NcclChannel(const MpiComm& ranks) {
  guarded("start-up", [&] {
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    inputs_ready_.reset(event);

    ncclUniqueId id{};
    if (ranks.rank() == 0) check_nccl(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, ranks.get());
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    check_nccl(ncclCommInitRankConfig(&comm, ranks.size(), id, ranks.rank(), &config));
    comm_.reset(comm);
    await([] { return true; });
  });
}

void NcclChannel::start(std::string_view what, const Calls& calls) {
  guarded(what, [&] {
    if (!comm_) throw std::runtime_error("the communicator was aborted after an earlier failure");
    check_cuda(cudaEventRecord(inputs_ready_.get(), nullptr));
    check_cuda(cudaStreamWaitEvent(stream_.get(), inputs_ready_.get(), 0));
    check_nccl(ncclGroupStart());
    try {
      calls(comm_.get(), stream_.get());
    } catch (...) {
      // A group left open would capture this thread's later calls on every other communicator.
      ncclGroupEnd();
      throw;
    }
    check_nccl(ncclGroupEnd());
    // NCCL's kernels may not be on the stream until it stops reporting ncclInProgress.
    await([] { return true; });
  });
}

void NcclChannel::finish(std::string_view what) {
  guarded(what, [&] {
    if (!comm_) throw std::runtime_error("the communicator was aborted after an earlier failure");
    await([&] {
      const cudaError_t state = cudaStreamQuery(stream_.get());
      if (state != cudaErrorNotReady) check_cuda(state);
      // Clear cudaErrorNotReady, or LibTorch's next kernel launch would report it as a failure.
      cudaGetLastError();
      return state == cudaSuccess;
    });
  });
}

void NcclChannel::abort(ncclComm_t comm) {
  int gpu = 0;
  cudaGetDevice(&gpu);
  const int earlier = unfinished_aborts++;
  std::thread([comm, gpu] {
    // A new thread starts on GPU 0, where NCCL would create a context.
    cudaSetDevice(gpu);
    ncclCommAbort(comm);
    --unfinished_aborts;
  }).detach();
  poll_sleeping([&] { return unfinished_aborts <= earlier; },
                std::clamp(nccl_timeout, kMinAbortTimeout, kMaxAbortTimeout));
}

void NcclChannel::guarded(std::string_view what, const std::function<void()>& steps) {
  try {
    steps();
  } catch (const std::runtime_error& error) {
    comm_.reset();
    throw std::runtime_error(
        fmt::format("NCCL {} failed: {}; NCCL_DEBUG=WARN puts more in the ranks' logs", what, error.what()));
  }
}

void NcclChannel::await(const std::function<bool()>& is_done) const {
  const auto is_finished = [&] {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_.get(), &state));
    check_nccl(state);
    return state == ncclSuccess && is_done();
  };
  if (!poll_sleeping(is_finished, nccl_timeout)) {
    throw std::runtime_error(fmt::format("no answer within {:g} s", nccl_timeout.count()));
  }
}

}  // namespace lockstep
