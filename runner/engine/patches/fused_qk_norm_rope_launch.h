#pragma once

#include <array>
#include <compare>
#include <string>

#include "core/dtype.h"
#include "patches/fused_qk_norm_rope_math.h"

// The kernels that take a stream's heads from a packed projection to an attention in one pass.
namespace lockstep::entry {

// What a kernel is specialised for.
struct Form {
  DType values = DType::float32;
  DType weights = DType::float32;
  DType tables = DType::float32;
  int channels = 0;
  // 0 for no rotation.
  int angles = 0;
  // As rotate_halves(), and not as rotate_neighbours().
  bool halves = false;
  // As rms_norm(), and not as wide_rms_norm().
  bool rounds_twice = false;

  auto operator<=>(const Form&) const = default;
};

// Does tokens `begin` to `end`, counted through all samples.
void run_on_cpu(const Form& form, const Rows& rows, Index begin, Index end);

// Queues all of the work on the GPU's default stream.
void run_on_gpu(const Form& form, const Rows& rows, int device);

struct LaunchShape {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
};
LaunchShape launch_shape(const Rows& rows);

// The GPU's machine code for a compute capability such as 90. It takes NVRTC, but no GPU.
std::string compile_for_gpu(const Form& form, int capability);

}  // namespace lockstep::entry
