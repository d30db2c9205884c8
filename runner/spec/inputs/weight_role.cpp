#include "inputs/weight_role.h"

#include <algorithm>

#include "core/glob.h"

namespace lockstep {
namespace {

std::string_view last_component(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

WeightRole parameter_role(std::string_view name, const Shape& shape, bool in_convolution) {
  if (in_convolution || shape.size() != 3 || std::ranges::min(shape) < 2) return WeightRole::plain;
  const bool is_table = any_glob_matches(
      {"pos*", "*_pos*", "*emb*", "*token*", "*table*", "*bias*", "*conv*"}, last_component(name));
  // A model may also pass a parameter of its own to conv1d.
  const bool may_be_kernel = shape[2] < 8 || shape[2] % 2 == 1;
  const bool is_stack = !is_table && (!may_be_kernel || any_glob_matches({"*expert*", "*moe*"}, name));
  return is_stack ? WeightRole::stacked_matrices : WeightRole::plain;
}

std::optional<WeightRole> buffer_role(std::string_view name) {
  const std::string_view leaf = last_component(name);
  if (any_glob_matches({"*running_mean", "*moving_mean"}, leaf)) return WeightRole::running_mean;
  if (any_glob_matches({"*running_var*", "*moving_var*", "*running_std"}, leaf))
    return WeightRole::running_variance;
  return std::nullopt;
}

}  // namespace lockstep
