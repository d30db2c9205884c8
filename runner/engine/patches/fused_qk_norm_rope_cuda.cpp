#include <fmt/format.h>

#include <map>
#include <utility>

#include "patches/fused_qk_norm_rope_launch.h"
#include "patches/fused_qk_norm_rope_source.h"
#include "patches/gpu_kernel.h"
#include "patches/nvrtc.h"

namespace lockstep::qk_norm_rope {
namespace {

// GPU profiles show this name. It follows the name of the patch.
constexpr const char* kKernelName = "lockstep_attention_entry";

const char* type_on_gpu(DType dtype) {
  if (dtype == DType::float16) return "Float16";
  if (dtype == DType::bfloat16) return "BFloat16";
  return dtype == DType::float64 ? "double" : "float";
}

}  // namespace

LaunchShape launch_shape(const Rows& rows) {
  constexpr unsigned kLanes = 32;
  constexpr unsigned kHeadsInBlock = 8;
  const unsigned groups = (static_cast<unsigned>(rows.heads) + kHeadsInBlock - 1) / kHeadsInBlock;
  return {{static_cast<unsigned>(rows.tokens), groups, static_cast<unsigned>(rows.samples)},
          {kLanes, kHeadsInBlock, 1}};
}

std::string compile_for_gpu(const Form& form, int capability) {
  const std::string kernel = fmt::format(
      "{}\n"
      "using namespace lockstep::qk_norm_rope;\n"
      "static_assert(sizeof(Rows) == {});\n"
      "extern \"C\" __global__ void {}(const Rows rows) {{ Warp<{}, {}, {}, {}, {}, {}, {}>::run(rows); }}\n",
      kKernelSource, sizeof(Rows), kKernelName, type_on_gpu(form.values), type_on_gpu(form.weights),
      type_on_gpu(form.tables), form.channels, form.angles, form.halves, form.rounds_twice);
  // The header's name must match the #include in the kernel's source.
  return compile_cuda({"fused_qk_norm_rope_kernel.cu", kernel},
                      {"patches/fused_qk_norm_rope_math.h", kMathSource}, capability);
}

void run_on_gpu(const Form& form, const Rows& rows, int device) {
  // No lock is needed, because a rank computes on one thread.
  static std::map<std::pair<int, Form>, GpuKernel> kernels;
  auto kernel = kernels.find({device, form});
  if (kernel == kernels.end()) {
    const std::string code = compile_for_gpu(form, compute_capability(device));
    kernel = kernels.try_emplace({device, form}, device, code, kKernelName).first;
  }
  const auto [grid, block] = launch_shape(rows);
  Rows argument = rows;
  kernel->second.launch(grid, block, &argument);
}

}  // namespace lockstep::qk_norm_rope
