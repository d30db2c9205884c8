#include "stress/values.h"

#include <fmt/format.h>

#include <algorithm>

#include "inputs/input_scale.h"
#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

using Kind = ValueVariation::Kind;

std::string input_constraint(const Preset& preset) {
  if (preset.stress.input_scale) return "the case sets stress.input_scale";
  const auto is_scaled = [](const InputSpec* input) { return is_scaled_input(*input); };
  const bool has_any =
      !preset.input_function.empty() || std::ranges::any_of(tensor_inputs(preset.inputs), is_scaled);
  return has_any ? "" : "none looks like activations";
}

std::string weight_constraint(const Case& test_case, const Preset& preset) {
  if (preset.stress.weight_scale) return "the case sets stress.weight_scale";
  // Two forms of a weight, such as a gain with and without its 1, no longer agree when both are scaled.
  const auto path_of = [](const ModelSpec& model) {
    return model.checkpoint ? model.checkpoint->value : std::filesystem::path();
  };
  const std::optional<ModelSpec>& other = test_case.reference.model;
  const bool may_differ = other && (other->own_weights || test_case.model.own_weights ||
                                    path_of(*other) != path_of(test_case.model));
  return may_differ ? "the reference has weights of its own, which may be in another form" : "";
}

}  // namespace

std::string value_constraint(const Case& test_case, const Preset& preset, const ValueVariation& variation) {
  if (variation.kind == Kind::nan_fill)
    return preset.stress.nan_fill ? "uninitialised memory: the case sets stress.nan_fill" : "";
  if (test_case.model.is_script()) return "the scale of inputs and weights: the script makes its own";
  const bool is_inputs = variation.kind == Kind::inputs;
  const std::string why = is_inputs ? input_constraint(preset) : weight_constraint(test_case, preset);
  return why.empty() ? "" : fmt::format("the scale of the {}: {}", is_inputs ? "inputs" : "weights", why);
}

Json stress_keys(const ValueVariation& variation) {
  if (variation.kind == Kind::nan_fill) return {{"nan_fill", true}};
  return {{variation.kind == Kind::inputs ? "input_scale" : "weight_scale", variation.scale}};
}

std::string describe(const ValueVariation& variation) {
  if (variation.kind == Kind::nan_fill) return "uninitialised memory is NaN";
  return fmt::format("{} times {}", variation.kind == Kind::inputs ? "inputs" : "weights", variation.scale);
}

}  // namespace lockstep
