// Launches the fused QK-norm and RoPE kernels on raw pointers, without ATen.
#pragma once

#include <array>
#include <compare>
#include <string>

#include "core/dtype.h"
#include "patches/fused_qk_norm_rope_math.h"

namespace lockstep::qk_norm_rope {

// The dtypes, sizes and options that a kernel is specialised for.
struct Form {
  DType values = DType::float32;
  DType weights = DType::float32;
  DType tables = DType::float32;
  int channels = 0;
  // 0 for no rotation.
  int angles = 0;
  // True for rotate_halves(), false for rotate_neighbours().
  bool halves = false;
  // True for rms_norm(), false for wide_rms_norm().
  bool rounds_twice = false;

  auto operator<=>(const Form&) const = default;
};

// Processes tokens `begin` to `end` of the flattened [samples × tokens] axis.
void run_on_cpu(const Form& form, const Rows& rows, Index begin, Index end);

// Queues all of the work on the GPU's default stream.
void run_on_gpu(const Form& form, const Rows& rows, int device);

struct LaunchShape {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
};
LaunchShape launch_shape(const Rows& rows);

// Compiles the kernel for a compute capability such as 90. This needs NVRTC, but no GPU.
std::string compile_for_gpu(const Form& form, int capability);

}  // namespace lockstep::qk_norm_rope
