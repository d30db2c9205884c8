// Assigns a GPU to each rank and chooses the backend for collectives. The functions are pure.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "comm/gpu.h"

namespace lockstep {

// The host of one rank, and the GPUs that the rank can see.
struct RankView {
  std::string host;
  VisibleGpus visible;
};

struct GpuAssignment {
  std::string host;
  Gpu gpu;
  // True if NCCL is told that this rank is alone on its host. See kNcclOnSharedGpu.
  bool own_nccl_host = false;
};

struct Binding {
  // The GPU of each rank, in rank order. Empty if the ranks run on the CPU.
  std::vector<GpuAssignment> seats;
  // Why the device "auto" fell back to the CPU.
  std::string why_cpu;
};

// `device` is "auto", "cpu" or "cuda". In rank order, each rank takes the first of its least used GPUs. If
// all ranks see the same GPUs, that is the local rank's. Throws InputError if "cuda" is not available.
Binding bind_ranks(std::string_view device, const std::vector<RankView>& ranks);

// NCCL rejects two ranks on one GPU. Set this environment variable to 1 to test NCCL on a single GPU: NCCL
// then treats each rank as a separate host and connects the ranks by sockets.
inline constexpr const char* kNcclOnSharedGpu = "LOCKSTEP_NCCL_ON_SHARED_GPU";

bool any_share_a_gpu(const std::vector<GpuAssignment>& assignments);

// Returns "mpi" on the CPU. On GPUs, returns "nccl" or "staged" if every communicator among these ranks uses
// that backend, and otherwise "nccl+staged".
std::string_view backend_name(const std::vector<GpuAssignment>& assignments, bool has_nccl);

}  // namespace lockstep
