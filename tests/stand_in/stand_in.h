// Stand-ins for the CUDA runtime and NCCL, on host memory and MPI. They do work as late as the real libraries
// may. A call that those would reject, or that would race, fails the running test.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace lockstep::stand_in {

enum class Fault : uint8_t {
  none,
  start_up_hangs,
  enqueueing_hangs,
  kernel_hangs,
  peer_is_lost,
  gpu_is_busy
};

struct Machine {
  Fault fault = Fault::none;
  int current_gpu = -1;
  // The number of copies to the GPU so far. They represent LibTorch's work on the default stream.
  int writes = 0;
  int communicators = 0;
  int groups_run = 0;
  // While this is set, ncclCommAbort waits, as it may for a rank that does not call it.
  std::atomic<bool> abort_blocks = false;
};

Machine& machine();

// Maps a fake GPU address, which cannot be read, to host memory. Throws unless one allocation has it all.
std::byte* resolve(const void* address, size_t bytes);

}  // namespace lockstep::stand_in

struct CUstream_st {
  int writes_awaited = 0;
  std::vector<std::function<void()>> queue;
  bool was_polled = false;
};
