// Takes the place of the CUDA runtime and NCCL in a wheel's rank program. Each function calls the one that
// LibTorch has loaded, so the program starts with any torch, whichever CUDA version that has, or none.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <stdexcept>
#include <string>

namespace {

template <typename Function>
Function* loaded(const char* name) {
  void* function = dlsym(RTLD_NEXT, name);
  if (function == nullptr) throw std::runtime_error(std::string("this build of torch has no ") + name);
  return reinterpret_cast<Function*>(function);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define FORWARD(name, parameters, arguments)                                                \
  extern "C" auto name parameters->decltype(name arguments) {                               \
    static auto* const function = loaded<auto parameters->decltype(name arguments)>(#name); \
    return function arguments;                                                              \
  }

// clang-format off
FORWARD(cudaGetLastError, (), ())
FORWARD(cudaGetErrorString, (cudaError_t error), (error))
FORWARD(cudaGetDevice, (int* index), (index))
FORWARD(cudaSetDevice, (int index), (index))
FORWARD(cudaMalloc, (void** data, size_t bytes), (data, bytes))
FORWARD(cudaFree, (void* data), (data))
FORWARD(cudaMemcpy, (void* to, const void* from, size_t bytes, cudaMemcpyKind kind), (to, from, bytes, kind))
FORWARD(cudaStreamCreateWithFlags, (cudaStream_t* stream, unsigned flags), (stream, flags))
FORWARD(cudaStreamDestroy, (cudaStream_t stream), (stream))
FORWARD(cudaStreamQuery, (cudaStream_t stream), (stream))
FORWARD(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags), (stream, event, flags))
FORWARD(cudaEventCreateWithFlags, (cudaEvent_t* event, unsigned flags), (event, flags))
FORWARD(cudaEventDestroy, (cudaEvent_t event), (event))
FORWARD(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), (event, stream))

FORWARD(ncclGetErrorString, (ncclResult_t result), (result))
FORWARD(ncclGetUniqueId, (ncclUniqueId* id), (id))
FORWARD(ncclCommInitRankConfig, (ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config),
        (comm, size, id, rank, config))
FORWARD(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* state), (comm, state))
FORWARD(ncclCommAbort, (ncclComm_t comm), (comm))
FORWARD(ncclGroupStart, (), ())
FORWARD(ncclGroupEnd, (), ())
FORWARD(ncclAllReduce, (const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        ncclComm_t comm, cudaStream_t stream), (from, to, count, type, op, comm, stream))
FORWARD(ncclReduceScatter, (const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                            ncclComm_t comm, cudaStream_t stream), (from, to, count, type, op, comm, stream))
FORWARD(ncclReduce, (const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                     ncclComm_t comm, cudaStream_t stream), (from, to, count, type, op, root, comm, stream))
FORWARD(ncclAllGather, (const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                        cudaStream_t stream), (from, to, count, type, comm, stream))
FORWARD(ncclBroadcast, (const void* from, void* to, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream), (from, to, count, type, root, comm, stream))
FORWARD(ncclSend, (const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                   cudaStream_t stream), (from, count, type, peer, comm, stream))
FORWARD(ncclRecv, (void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                   cudaStream_t stream), (to, count, type, peer, comm, stream))
// clang-format on

// It fails instead of throwing, because nccl_version() is how callers ask whether there is an NCCL.
ncclResult_t ncclGetVersion(int* version) {
  auto* function = reinterpret_cast<decltype(ncclGetVersion)*>(dlsym(RTLD_NEXT, "ncclGetVersion"));
  return function == nullptr ? ncclSystemError : function(version);
}
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
