#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

// The CUDA runtime and NCCL calls that lockstep makes, on host memory and MPI. Work is done as late as the
// real ones may do it, and a call that they would refuse, or that would race, fails the running test.
namespace lockstep::stand_in {

inline constexpr int kGpus = 4;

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
  // Copies to the GPU so far. They stand for LibTorch's work on the default stream.
  int writes = 0;
  int communicators = 0;
  int groups_run = 0;
};

Machine& machine();

// The host bytes behind an address on the GPU, which itself can't be read. Throws if they are not all
// within one allocation.
std::byte* resolve(const void* address, size_t bytes);

}  // namespace lockstep::stand_in

struct CUstream_st {
  int writes_awaited = 0;
  std::vector<std::function<void()>> queue;
  bool was_polled = false;
};
