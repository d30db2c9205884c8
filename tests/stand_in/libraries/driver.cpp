// A stand-in for libcuda.so.1 that lists four GPUs, and can do nothing else.

#include <cuda.h>

#include <cstdio>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
namespace {

bool has_started = false;

// Handles differ from indices, so that a caller which mixes them up fails.
constexpr int kFirstHandle = 0xa0;

}  // namespace

CUresult cuInit(unsigned /*flags*/) {
  has_started = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "initialization error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 4;
  return has_started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = kFirstHandle + index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  *uuid = {};
  uuid->bytes[15] = static_cast<char>(device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* bus, int length, CUdevice device) {
  std::snprintf(bus, length, "0000:%02x:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice /*device*/) {
  *bytes = 80'000'000'000;
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
