#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "comm/gpu.h"

// Which rank gets which GPU, and what carries their collectives. These are pure functions.
namespace lockstep {

struct RankView {
  std::string host;
  VisibleGpus visible;
};

struct GpuAssignment {
  std::string host;
  Gpu gpu;
  // NCCL takes this rank for the only one on its host.
  bool own_nccl_host = false;
};

struct Binding {
  // One for each rank, or none if they all run on the CPU.
  std::vector<GpuAssignment> seats;
  // Why `auto` fell back on the CPU.
  std::string why_cpu;
};

// `device` is "auto", "cpu" or "cuda". Ranks choose in turn, each the first of its least used GPUs: that
// is its local rank where they all see the same ones. Throws InputError if "cuda" can't be had.
Binding bind_ranks(std::string_view device, const std::vector<RankView>& ranks);

// NCCL refuses two ranks on one GPU, unless it takes them for two hosts and connects them by sockets. With
// this variable set to 1 it is told so, and one GPU can exercise NCCL.
inline constexpr const char* kNcclOnSharedGpu = "LOCKSTEP_NCCL_ON_SHARED_GPU";

bool any_share_a_gpu(const std::vector<GpuAssignment>& seats);

// For the communicators that these ranks can form: "mpi" on the CPU, "nccl" or "staged" if all take that,
// and otherwise "nccl+staged".
std::string_view backend_name(const std::vector<GpuAssignment>& seats, bool has_nccl);

}  // namespace lockstep
