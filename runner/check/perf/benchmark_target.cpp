#include "perf/benchmark_target.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/tap_key.h"

namespace lockstep {

Outputs named_outputs(const std::string& module, const std::vector<Array>& values) {
  Outputs outputs;
  outputs.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    outputs.push_back({TapKey{module}.result(i, values.size()).name(), {}, {}, values[i]});
  return outputs;
}

std::vector<Shape> input_shapes(const ModuleCall& call) {
  std::vector<Shape> shapes(call.inputs.size());
  std::ranges::transform(call.inputs, shapes.begin(), &Array::shape);
  return shapes;
}

std::string why_inputs_differ(const ModuleCall& call, const std::vector<Shape>& own) {
  const std::vector<Shape> captured = input_shapes(call);
  if (own == captured) return "";
  return fmt::format("calls it with tensors of the shapes {}, and the capture has {}", own, captured);
}

}  // namespace lockstep
