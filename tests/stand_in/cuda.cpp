#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <utility>

#include "stand_in/stand_in.h"

struct CUevent_st {
  int writes = 0;
};

namespace lockstep::stand_in {
namespace {

// No host address has this bit.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 62U;

std::map<uintptr_t, std::vector<std::byte>>& allocations() {
  static std::map<uintptr_t, std::vector<std::byte>> all;
  return all;
}

}  // namespace

Machine& machine() {
  static Machine one;
  return one;
}

std::byte* resolve(const void* address, size_t bytes) {
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  for (auto& [start, memory] : allocations()) {
    if (start <= wanted && wanted + bytes <= start + memory.size()) return memory.data() + (wanted - start);
  }
  throw std::logic_error("a buffer is not within an allocation on the GPU");
}

}  // namespace lockstep::stand_in

using lockstep::stand_in::allocations;
using lockstep::stand_in::Fault;
using lockstep::stand_in::machine;
using lockstep::stand_in::resolve;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDevice(int* index) {
  *index = machine().current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (machine().fault == Fault::gpu_is_busy) return cudaErrorDevicesUnavailable;
  machine().current_gpu = index;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorDevicesUnavailable ? "busy" : "other";
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  static uintptr_t next = lockstep::stand_in::kFirstAddress;
  allocations()[next].resize(bytes);
  *address = reinterpret_cast<void*>(next);  // NOLINT(performance-no-int-to-ptr)
  next += bytes + 1;
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  allocations().erase(reinterpret_cast<uintptr_t>(address));
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyHostToDevice) {
    ++machine().writes;
    std::memcpy(resolve(to, bytes), from, bytes);
  } else {
    std::memcpy(to, resolve(from, bytes), bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  EXPECT_EQ(flags, cudaStreamNonBlocking) << "this stream would never overlap with the default one";
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (stream->queue.empty()) return cudaSuccess;
  if (!std::exchange(stream->was_polled, true)) return cudaErrorNotReady;
  if (machine().fault == Fault::kernel_hangs || machine().fault == Fault::peer_is_lost)
    return cudaErrorNotReady;
  stream->was_polled = false;
  for (const auto& work : std::exchange(stream->queue, {})) work();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->writes = stream == nullptr ? machine().writes : stream->writes_awaited;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  stream->writes_awaited = event->writes;
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
