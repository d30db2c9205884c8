#include "patches/batch_invariant.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <memory>

#include "layers/module.h"

namespace lockstep {
namespace {

// The dispatch key of LibTorch's vmap mode. It runs before autocast, and other operators fall through it.
constexpr c10::DispatchKey kPerSampleKey = c10::DispatchKey::VmapMode;

// Returns slice `index` of the first axis (or its only slice), with the memory layout of a batch of one.
at::Tensor sample_slice(const at::Tensor& tensor, int64_t index) {
  // The alignment that each allocator guarantees. MKL and cuBLAS check for no more than this.
  const uintptr_t alignment = tensor.is_cpu() ? 64 : 256;
  const at::Tensor slice = tensor.narrow(0, tensor.size(0) == 1 ? 0 : index, 1);
  const bool is_aligned =
      slice.is_contiguous() && reinterpret_cast<uintptr_t>(slice.data_ptr()) % alignment == 0;
  // An axis of extent 1 can have any stride. The two views reset it to the usual one.
  return (is_aligned ? slice : slice.clone(at::MemoryFormat::Contiguous))
      .view({slice.numel()})
      .view(slice.sizes());
}

at::Tensor join_slices(const std::vector<at::Tensor>& slices) {
  return slices.size() == 1 ? slices[0] : at::cat(slices);
}

// The indices of the arguments to slice along their first axis. Empty means to call the operator unchanged.
// The choice must not depend on the batch size, so a tensor that all samples share is sliced too.
using SlicedArguments = std::vector<size_t>;
using OperatorArguments = c10::ArrayRef<c10::IValue>;

// Slices the input of a layer that works on its last `axes` axes, if the input has more than those.
SlicedArguments slice_input_above(OperatorArguments arguments, size_t axes) {
  return std::cmp_greater(arguments[0].toTensor().dim(), axes) ? SlicedArguments{0} : SlicedArguments{};
}
SlicedArguments slice_linear(OperatorArguments arguments) { return slice_input_above(arguments, 1); }
SlicedArguments slice_convolution(OperatorArguments arguments) { return slice_input_above(arguments, 3); }
SlicedArguments slice_layer_norm(OperatorArguments arguments) {
  return slice_input_above(arguments, arguments[1].toListRef().size());
}

SlicedArguments slice_reduction(OperatorArguments arguments) {
  if (arguments[1].isNone()) return {};
  const int64_t rank = arguments[0].toTensor().dim();
  const std::vector<int64_t> axes = arguments[1].toIntVector();
  const bool keeps_first =
      std::ranges::none_of(axes, [&](int64_t axis) { return axis == 0 || axis == -rank; });
  return keeps_first && !axes.empty() ? SlicedArguments{0} : SlicedArguments{};
}

// Operands of lower rank are broadcast along the first axis. A 1-D operand holds channels, not samples.
SlicedArguments slice_elementwise(OperatorArguments arguments) {
  SlicedArguments sliced;
  int64_t rank = 2;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor() || arguments[i].toTensor().dim() < rank) continue;
    if (arguments[i].toTensor().dim() > rank) sliced.clear();
    rank = arguments[i].toTensor().dim();
    sliced.push_back(i);
  }
  return sliced;
}

// A complex product is a sum of products. Vectorised code and its scalar tail fuse those differently.
SlicedArguments slice_product(OperatorArguments arguments) {
  return arguments[0].toTensor().is_complex() && arguments[1].toTensor().is_complex()
             ? slice_elementwise(arguments)
             : SlicedArguments{};
}

template <SlicedArguments (*kChoose)(OperatorArguments)>
void call_per_sample(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_recursion(kPerSampleKey);
  const size_t count = op.schema().arguments().size();
  const OperatorArguments arguments = torch::jit::last(*stack, count);
  const SlicedArguments sliced = kChoose(arguments);
  int64_t slices = 0;
  for (const size_t i : sliced) slices = std::max(slices, arguments[i].toTensor().size(0));
  if (sliced.empty() ||
      std::ranges::any_of(sliced, [&](size_t i) { return arguments[i].toTensor().numel() == 0; })) {
    op.callBoxed(stack);
    return;
  }
  std::vector<at::Tensor> results;
  results.reserve(slices);
  for (int64_t slice = 0; slice < slices; ++slice) {
    torch::jit::Stack own = arguments.vec();
    for (const size_t i : sliced) own[i] = sample_slice(arguments[i].toTensor(), slice);
    op.callBoxed(&own);
    results.push_back(own.back().toTensor());
  }
  torch::jit::drop(*stack, count);
  stack->emplace_back(join_slices(results));
}

template <SlicedArguments (*kChoose)(OperatorArguments)>
void register_per_sample(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&call_per_sample<kChoose>>());
}

// Intercept at the dispatcher, which also catches the operators that a model calls directly.
torch::Library per_sample_operators() {
  torch::Library library(torch::Library::IMPL, "aten", kPerSampleKey, __FILE__, __LINE__);
  register_per_sample<slice_linear>(library, {"linear"});
  register_per_sample<slice_convolution>(library, {"conv2d"});
  register_per_sample<slice_layer_norm>(library, {"layer_norm"});
  register_per_sample<slice_reduction>(library, {"mean.dim", "sum.dim_IntList"});
  register_per_sample<slice_product>(library, {"mul.Tensor"});
  register_per_sample<slice_elementwise>(
      library, {"silu", "gelu", "sigmoid", "tanh", "sin", "cos", "exp", "rsqrt", "lerp.Tensor", "logaddexp"});
  return library;
}

AttentionResult attend_per_sample(const decltype(Operators::attend)& kernel,
                                  const AttentionProblem& problem) {
  const c10::impl::ExcludeDispatchKeyGuard already_sliced(kPerSampleKey);
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> sums;
  for (int64_t sample = 0; sample < problem.queries.size(0); ++sample) {
    AttentionProblem own = problem;
    for (at::Tensor* tensor : {&own.queries, &own.keys, &own.values, &own.key_mask}) {
      if (tensor->defined()) *tensor = sample_slice(*tensor, sample);
    }
    const AttentionResult result = kernel(own);
    outputs.push_back(result.output);
    if (result.log_sum_exp.defined()) sums.push_back(result.log_sum_exp);
  }
  return {join_slices(outputs), sums.empty() ? at::Tensor() : join_slices(sums)};
}

// With more than two ranks, a collective's order of additions depends on the buffer size and the offset.
Activation sum_per_sample(const decltype(Operators::sum_partials)& sum, const Module& module,
                          const Activation& partial) {
  if (module.mesh().degree(Axis::tp) <= 2 || !partial.batched) return sum(module, partial);
  Activation own;
  std::vector<at::Tensor> sums;
  sums.reserve(partial.values.size(0));
  for (const at::Tensor& sample : partial.values.split(1)) {
    own = sum(module, partial.with(sample));
    sums.push_back(own.values);
  }
  return own.with(join_slices(sums));
}

}  // namespace

void make_batch_invariant(Operators& operators) {
  static const torch::Library registered = per_sample_operators();
  operators.modes.emplace_back([](at::Device /*device*/) {
    return std::make_shared<c10::impl::IncludeDispatchKeyGuard>(kPerSampleKey);
  });
  operators.attend = [kernel = operators.attend](const AttentionProblem& problem) {
    return attend_per_sample(kernel, problem);
  };
  operators.sum_partials = [sum = operators.sum_partials](const Module& module, const Activation& partial) {
    return sum_per_sample(sum, module, partial);
  };
}

}  // namespace lockstep
