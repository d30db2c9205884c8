// Emulates enough of CUDA for the fused QK-norm and RoPE kernel: one warp at a time, a thread per lane.
#pragma once

#include <array>
#include <barrier>
#include <cmath>
#include <functional>
#include <thread>
#include <vector>

#include "patches/fused_qk_norm_rope_launch.h"

namespace lockstep::qk_norm_rope {

inline constexpr unsigned kEmulatedLanes = 32;

struct Coordinates {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

struct EmulatedWarp {
  std::barrier<> barrier{kEmulatedLanes};
  std::array<double, kEmulatedLanes> offered{};
};

inline thread_local EmulatedWarp* own_warp = nullptr;

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's own names.
inline thread_local Coordinates threadIdx;
inline thread_local Coordinates blockIdx;
inline thread_local Coordinates blockDim;

template <typename Real>
Real __shfl_xor_sync(unsigned /*mask*/, Real value, unsigned distance) {
  own_warp->offered.at(threadIdx.x) = value;
  own_warp->barrier.arrive_and_wait();
  const auto other = static_cast<Real>(own_warp->offered.at(threadIdx.x ^ distance));
  own_warp->barrier.arrive_and_wait();
  return other;
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

using std::sqrt;

inline void emulate_launch(const LaunchShape& shape, const std::function<void()>& kernel) {
  const auto run_lane = [&](EmulatedWarp& warp, unsigned lane) {
    const auto& grid = shape.grid;
    own_warp = &warp;
    blockDim = {shape.block[0], shape.block[1], shape.block[2]};
    for (unsigned block = 0; block < grid[0] * grid[1] * grid[2]; ++block) {
      blockIdx = {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]};
      for (threadIdx = {lane, 0, 0}; threadIdx.y < blockDim.y; ++threadIdx.y) kernel();
    }
  };
  EmulatedWarp warp;
  std::vector<std::jthread> lanes;
  lanes.reserve(shape.block[0]);
  for (unsigned lane = 0; lane < shape.block[0]; ++lane) lanes.emplace_back(run_lane, std::ref(warp), lane);
}

}  // namespace lockstep::qk_norm_rope

#include "patches/fused_qk_norm_rope_kernel.cu"  // NOLINT(bugprone-suspicious-include)
