#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"
#include "perf/timeline.h"

namespace lockstep {

// One call of an operator whose FLOPs count.
struct Arithmetic {
  // "matmul", "convolution" or "attention".
  std::string kind;
  // Of the tensors that it multiplies.
  std::vector<Shape> operands;
  std::string dtype;
  int64_t flops = 0;
};

// By the conventions of torch.utils.flop_counter: two for each multiply-add, and none for a bias, a softmax
// or any other operator; a mask saves none. Unlike there, the CPU's fused attention counts too.
std::optional<Arithmetic> arithmetic_of(const Span& span);

}  // namespace lockstep
