#include "stress/variable_dims.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cases/preset_name.h"
#include "inputs/tensor_maker.h"
#include "stress/dependent_inputs.h"
#include "stress/python_constraints.h"
#include "stress/variation.h"

namespace lockstep {
namespace {

// The largest patch size expected of a video model.
constexpr int64_t kLargestStep = 16;

// True if a mask passes the dim's lengths to the model. In a joint mask without padding, the smallest dim is
// assumed to be the prompt.
bool is_masked_prompt(const Preset& preset, const Dim& dim) {
  for (const InputSpec* input : tensor_inputs(preset.inputs)) {
    const std::vector<Generator>& generators = std::get<TensorSpec>(input->kind).generators;
    const auto* mask = std::get_if<generator::Mask>(&generators.front().source);
    if (mask == nullptr || generators.size() > 1 || std::ranges::count(mask->dims, dim.name, &Dim::name) == 0)
      continue;
    const bool has_padding =
        std::ranges::any_of(mask->dims, [](const Dim& each) { return !each.lengths.empty(); });
    if (!dim.lengths.empty() ||
        (!has_padding && std::ranges::min(mask->dims, {}, &Dim::size).name == dim.name))
      return true;
  }
  return false;
}

class VariableDimFinder {
 public:
  VariableDimFinder(const Case& test_case, const std::string& base, const Preset& preset)
      : case_(test_case), base_(base), preset_(preset), widest_split_(token_splits(test_case).back()) {}

  VariableDims find() {
    if (case_.model.is_script()) return {{}, {"the sizes: the script makes its own inputs"}};
    if (!preset_.input_function.empty()) return {{}, {"the sizes: a function creates the inputs"}};
    for (const Dim& dim : preset_.dims) {
      if (std::ranges::any_of(preset_.inputs,
                              [&](const InputSpec& input) { return uses_dim(input, dim.name); }))
        add_dim(dim);
    }
    if (!case_.model.is_python()) add_unnamed_axes();
    if (std::ranges::none_of(preset_.dims, [&](const Dim& dim) {
          return is_masked_prompt(preset_, dim) || !dim.lengths.empty();
        }))
      variables_.fixed_notes.emplace_back("lengths: no input is a `mask`, so nothing can be padded");
    return variables_;
  }

  // The preset must have these sizes as dims.
  VariableDims find_numbers(const std::vector<PlainSize>& sizes) {
    const auto leave_alone = [&](const Dim& dim, const std::string& why) {
      if (!why.empty()) variables_.fixed_notes.push_back(fmt::format("the size of {}: {}", dim.name, why));
      return !why.empty();
    };
    for (const PlainSize& size : sizes) {
      VariableDim variable{size.dim};
      const int64_t patch_size = size.is_spatial ? python_patch_size(case_, preset_) : 1;
      if (!leave_alone(size.dim, vary_size(variable, patch_size))) variables_.dims.push_back(variable);
    }
    // A number may be in the config by chance, so it is still tried if there is no other.
    const auto hint_for = [&](const VariableDim& each) {
      return python_config_constraint(preset_, each.dim);
    };
    if (std::ranges::any_of(variables_.dims, [&](const VariableDim& each) { return hint_for(each).empty(); }))
      std::erase_if(variables_.dims,
                    [&](const VariableDim& each) { return leave_alone(each.dim, hint_for(each)); });
    return variables_;
  }

 private:
  bool allows(Dim dim) const {
    return is_valid_variation(case_, {stress_preset_name(base_, "trial"), base_, {std::move(dim)}});
  }

  void add_dim(const Dim& dim) {
    VariableDim variable{dim, 1, dim.size, dim.size};
    const bool is_masked = is_masked_prompt(preset_, dim);
    std::string constraint = case_.uses_python() && is_masked ? python_lengths_constraint(preset_, dim) : "";
    if (!is_masked && !dim.lengths.empty()) constraint = "no `mask` passes its lengths to the model";
    if (!constraint.empty()) {
      variables_.fixed_notes.push_back(fmt::format("{}: {}", dim.name, constraint));
      return;
    }
    if (is_masked) vary_lengths(variable);
    if (const std::string why = vary_size(variable); !why.empty())
      variables_.fixed_notes.push_back(fmt::format("the size of {}: {}", dim.name, why));
    if (variable.resizes() || variable.length_step > 0) variables_.dims.push_back(variable);
  }

  void vary_lengths(VariableDim& variable) {
    const Dim& dim = variable.dim;
    if (!allows({dim.name, dim.size, {1}})) {
      variables_.fixed_notes.push_back(
          fmt::format("the lengths of {}: the model does not accept padding in it", dim.name));
      return;
    }
    // Under `trim` a length becomes a token count.
    const bool trims = std::ranges::count(case_.matrix.trims, true) > 0;
    variable.length_step = case_.uses_python() && trims ? python_token_multiple(case_) : 1;
  }

  // Sets the range of sizes and returns "", or returns why the size can't vary.
  std::string vary_size(VariableDim& variable, int64_t patch_size = 1) const {
    const Dim& dim = variable.dim;
    for (const InputSpec& input : preset_.inputs) {
      if (!adapt_to_dims(input, preset_, {{dim.name, dim.size + 1}}))
        return fmt::format("'{}' holds values for this size", input.name);
    }
    if (std::string constraint = case_.uses_python() ? python_size_constraint(case_, preset_, dim) : "";
        !constraint.empty())
      return constraint;
    const int64_t multiple = patch_size * (case_.uses_python() ? python_token_multiple(case_) : 1);
    for (int64_t step = multiple; step <= kLargestStep * multiple; step *= 2) {
      if (!allows({dim.name, dim.size + step, dim.lengths})) continue;
      // A Python model may have position tables that only just fit its case, and rarely handles an empty
      // shard.
      const int64_t min_size = case_.uses_python() ? 2 * widest_split_ : 1;
      const int64_t max_size = case_.uses_python() ? dim.size : dim.size + (step * widest_split_);
      const VariableDim resizable{dim, step, (min_size + step - 1) / step * step, max_size / step * step,
                                  variable.length_step};
      if (!resizable.resizes()) return "it is too small to shrink";
      variable = resizable;
      return "";
    }
    return "the model accepts no other size";
  }

  void add_unnamed_axes() {
    const std::vector<UnnamedAxis> axes = unnamed_axes(preset_);
    const size_t before = variables_.dims.size();
    for (const UnnamedAxis& axis : axes) {
      VariableDim variable{{axis.name(), axis.size}};
      if (vary_size(variable).empty()) variables_.dims.push_back(variable);
    }
    if (variables_.dims.size() - before < axes.size() && preset_.dims.empty())
      variables_.fixed_notes.emplace_back(
          "extents written as numbers: name one under `dims` to have it varied");
  }

  const Case& case_;
  const std::string& base_;
  const Preset& preset_;
  int64_t widest_split_;
  VariableDims variables_;
};

}  // namespace

std::vector<int64_t> token_splits(const Case& test_case) {
  std::set<int64_t> splits;
  for (const auto& [layout, where] : test_case.matrix.layouts) {
    const int64_t parts = layout.token_shards();
    if (parts > 1) splits.insert(parts);
    if (layout.tp_sequence) splits.insert(parts * layout.degree("tp"));
  }
  if (splits.empty()) splits.insert(2);
  return {splits.begin(), splits.end()};
}

VariableDims find_variable_dims(const Case& test_case, const std::string& preset) {
  return VariableDimFinder(test_case, preset, test_case.presets.at(preset)).find();
}

VariableDims find_variable_numbers(const Case& test_case, const std::string& preset) {
  if (!test_case.model.is_python()) return {};
  const Preset& written = test_case.presets.at(preset);
  return VariableDimFinder(test_case, preset, with_plain_sizes_named(written))
      .find_numbers(plain_sizes(written));
}

}  // namespace lockstep
