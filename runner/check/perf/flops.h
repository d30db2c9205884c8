// Counts the FLOPs of the matmuls, convolutions and attentions in a profiler trace.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"
#include "perf/timeline.h"

namespace lockstep {

// The cost of one operator call.
struct OperatorCost {
  enum class Kind : uint8_t { matmul, convolution, attention };

  Kind kind = Kind::matmul;
  // The shapes of the tensors that the operator multiplies.
  std::vector<Shape> operands;
  std::string dtype;
  int64_t flops = 0;
};

// Returns nothing for other operators. It follows torch.utils.flop_counter: a multiply-add is 2 FLOPs, biases
// and softmaxes are free, and masks save nothing. Unlike that counter, it includes the CPU's fused attention.
std::optional<OperatorCost> operator_cost(const Span& span);

}  // namespace lockstep
