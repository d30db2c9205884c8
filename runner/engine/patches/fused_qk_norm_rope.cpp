#include "patches/fused_qk_norm_rope.h"

#include <ATen/TensorIterator.h>
#include <ATen/record_function.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

#include "layers/tensors.h"

namespace lockstep {
namespace {

qk_norm_rope::View strided_view(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto stride = [&](int64_t axis) { return tensor.size(axis) == 1 ? 0 : tensor.stride(axis); };
  return {tensor.data_ptr(), stride(0), stride(1), stride(2), stride(3)};
}

qk_norm_rope::View view_of_heads(const at::Tensor& heads, const at::Tensor& like) {
  TORCH_CHECK(
      !heads.defined() || (heads.sizes() == like.sizes() && heads.dtype() == like.dtype() &&
                           heads.device() == like.device() && (heads.size(3) == 1 || heads.stride(3) == 1)),
      "fused_attention_entry needs queries, keys and values of one shape and type, with contiguous channels");
  return strided_view(heads);
}

qk_norm_rope::View view_of_table(const at::Tensor& table, const QkNormRopeProblem& problem) {
  if (!table.defined()) return {};
  const at::Tensor& heads = problem.values;
  const auto spans = [&](int64_t axis) {
    return table.size(axis) == 1 || table.size(axis) == heads.size(axis);
  };
  TORCH_CHECK(table.dim() == 4 && spans(0) && table.size(1) == heads.size(1) && spans(2) &&
                  2 * table.size(3) <= heads.size(3) && table.sizes() == problem.cos.sizes(),
              "a rotary table of ", table.sizes(), " does not fit heads of ", heads.sizes());
  TORCH_CHECK(
      table.is_floating_point() && table.dtype() == problem.cos.dtype() && table.device() == heads.device(),
      "fused_attention_entry needs rotary tables of one floating type, on the device of the heads");
  return strided_view(table);
}

qk_norm_rope::Normed normed_part(const QkNormRopeProblem& problem, size_t index) {
  const NormProblem& norm = problem.norms.at(index);
  const NormProblem& first = problem.norms[0];
  const at::Tensor& heads = problem.values;
  TORCH_CHECK(
      norm.kind != NormProblem::Kind::layer && norm.kind == first.kind && norm.weight.defined() &&
          norm.weight.is_contiguous() && norm.weight.numel() == heads.size(3) &&
          norm.weight.dtype() == first.weight.dtype() && norm.weight.device() == heads.device(),
      "fused_attention_entry needs two RMS norms of one kind, with a weight for each channel of a head");
  return {view_of_heads(norm.values, heads), view_of_heads(problem.results.at(index), heads),
          view_of_heads(problem.tapped.at(index), heads), norm.weight.data_ptr(), norm.epsilon};
}

// at::parallel_for is inline, and runs on one thread unless the caller is built with LibTorch's OpenMP.
// TensorIterator calls it from inside LibTorch, so iterate over a dummy tensor with one byte per token.
void run_on_threads(const QkNormRopeCall& call) {
  constexpr int64_t kElementsForAThread = 32768;
  const at::Tensor tokens = at::empty({call.rows.samples * call.rows.tokens}, at::kByte);
  const char* first = static_cast<const char*>(tokens.data_ptr());
  at::TensorIterator::borrowing_nullary_op(tokens).for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t count, int64_t /*one*/) {
        qk_norm_rope::run_on_cpu(call.form, call.rows, *data - first, *data - first + count);
      },
      std::max<int64_t>(1, kElementsForAThread / (call.rows.heads * call.form.channels)));
}

}  // namespace

QkNormRopeCall qk_norm_rope_call(const QkNormRopeProblem& problem) {
  const at::Tensor& heads = problem.values;
  TORCH_CHECK(heads.dim() == 4 && heads.is_floating_point(),
              "fused_attention_entry needs 4-D floating-point heads");
  const qk_norm_rope::Rows rows{normed_part(problem, 0),
                                normed_part(problem, 1),
                                view_of_heads(heads, heads),
                                view_of_heads(problem.results[2], heads),
                                view_of_table(problem.cos, problem),
                                view_of_table(problem.sin, problem),
                                heads.size(0),
                                heads.size(1),
                                heads.size(2)};
  const NormProblem& norm = problem.norms[0];
  const bool rotates = problem.cos.defined();
  return {{.values = dtype_of(heads),
           .weights = dtype_of(norm.weight),
           .tables = rotates ? dtype_of(problem.cos) : DType::float32,
           .channels = static_cast<int>(heads.size(3)),
           .angles = rotates ? static_cast<int>(problem.cos.size(3)) : 0,
           .halves = problem.halves,
           // rms_norm() rounds to the weight's dtype, which under autocast is wider than the heads' dtype.
           .rounds_twice = norm.kind == NormProblem::Kind::rms && norm.weight.dtype() == heads.dtype()},
          rows};
}

void run_qk_norm_rope(const QkNormRopeProblem& problem) {
  const at::Tensor& heads = problem.values;
  if (heads.numel() == 0) return;
  // Record the kernel as an operator, for profiles and for the check that a patch changed something.
  RECORD_FUNCTION("lockstep::attention_entry",
                  (std::vector<c10::IValue>{problem.norms[0].values, problem.norms[1].values, heads}));
  const QkNormRopeCall call = qk_norm_rope_call(problem);
  if (heads.is_cpu()) {
    run_on_threads(call);
    return;
  }
  const c10::impl::VirtualGuardImpl gpu(heads.device().type());
  TORCH_CHECK(heads.is_cuda() && gpu.getStream(heads.device()) == gpu.getDefaultStream(heads.device()),
              "fused_attention_entry runs on the CPU or on CUDA's default stream");
  qk_norm_rope::run_on_gpu(call.form, call.rows, heads.get_device());
}

}  // namespace lockstep
