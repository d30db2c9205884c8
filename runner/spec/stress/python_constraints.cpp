#include "stress/python_constraints.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "core/glob.h"
#include "stress/dependent_inputs.h"

namespace lockstep {
namespace {

using Numbers = std::set<double>;

// The numbers in a value, and the product of each list of them, as in [frames, rows, columns].
void add_numbers(const Json& value, Numbers& numbers) {
  if (value.is_number()) numbers.insert(value.get<double>());
  if (!value.is_structured()) return;
  double product = 1;
  for (const Json& item : value) {
    add_numbers(item, numbers);
    product *= item.is_number() ? item.get<double>() : 0;
  }
  numbers.insert(product);
}

void add_numbers(const Generator& generator, Numbers& numbers) {
  if (const auto* fill = std::get_if<generator::Fill>(&generator.source)) numbers.insert(fill->value);
  if (const auto* range = std::get_if<generator::Integers>(&generator.source))
    numbers.insert(static_cast<double>(range->high));
  if (const auto* values = std::get_if<generator::Values>(&generator.source))
    add_numbers(Json(values->flat), numbers);
}

void add_numbers(const InputSpec& input, Numbers& numbers) {
  if (const auto* plain = std::get_if<PlainSpec>(&input.kind)) add_numbers(plain->value, numbers);
  if (const auto* samples = std::get_if<PerSampleSpec>(&input.kind))
    add_numbers(Json(samples->values), numbers);
  if (const auto* list = std::get_if<ListSpec>(&input.kind)) {
    for (const InputSpec& item : list->items) add_numbers(item, numbers);
  }
  if (const auto* tensor = std::get_if<TensorSpec>(&input.kind)) {
    for (const Generator& generator : tensor->generators) add_numbers(generator, numbers);
  }
}

// Returns an input that contains all of the `wanted` numbers and is not adapted to new sizes, or null.
const InputSpec* input_with_numbers(const Preset& preset, const std::vector<int64_t>& wanted) {
  for (const InputSpec& input : preset.inputs) {
    const Dim* image = dim_of_image_shapes(input, preset);
    const auto shapes_it = [&](const Dim& dim) { return uses_dim(input, dim.name); };
    if (image != nullptr || std::ranges::any_of(preset.dims, shapes_it)) continue;
    Numbers numbers;
    add_numbers(input, numbers);
    if (std::ranges::all_of(wanted,
                            [&](int64_t each) { return numbers.contains(static_cast<double>(each)); }))
      return &input;
  }
  return nullptr;
}

// True if `dim` is in the last axis of a random tensor with at most three axes, as in [batch, tokens,
// channels].
bool has_as_channels(const InputSpec& input, const Dim& dim) {
  const auto* tensor = std::get_if<TensorSpec>(&input.kind);
  if (tensor == nullptr || !tensor->shape || tensor->shape->empty() || tensor->shape->size() > 3)
    return false;
  const auto& source = tensor->generators.front().source;
  return (std::holds_alternative<generator::Normal>(source) ||
          std::holds_alternative<generator::Uniform>(source)) &&
         dim.lengths.empty() && std::ranges::count(tensor->shape->back().terms, dim.name, &Dim::name) > 0;
}

// True if two adjacent segments have the same ratio as `dim` and another dim.
bool has_ratio_of_dim(const std::vector<int64_t>& segments, const Preset& preset, const Dim& dim) {
  for (size_t i = 0; i + 1 < segments.size(); ++i) {
    const auto fits = [&](const Dim& a, const Dim& b) {
      return static_cast<double>(a.size) * static_cast<double>(segments[i + 1]) ==
             static_cast<double>(b.size) * static_cast<double>(segments[i]);
    };
    if (std::ranges::any_of(preset.dims, [&](const Dim& other) {
          return other.name != dim.name && (fits(dim, other) || fits(other, dim));
        }))
      return true;
  }
  return false;
}

std::vector<const PythonSpec*> python_specs(const Case& test_case) {
  std::vector<const PythonSpec*> specs;
  if (test_case.model.python) specs.push_back(&*test_case.model.python);
  if (test_case.reference.model && test_case.reference.model->python)
    specs.push_back(&*test_case.reference.model->python);
  return specs;
}

bool takes_any_count(const Layout& layout) {
  for (auto option = layout.options.begin(); option != layout.options.end(); ++option) {
    if (option.key().ends_with("_anything") && *option == true) return true;
  }
  return false;
}

}  // namespace

std::string python_size_constraint(const Case& test_case, const Preset& preset, const Dim& dim) {
  for (const InputSpec& input : preset.inputs) {
    if (has_as_channels(input, dim)) return fmt::format("it looks like the channels of '{}'", input.name);
  }
  if (const InputSpec* input = input_with_numbers(preset, {dim.size}))
    return fmt::format("'{}' has that number too", input->name);
  for (const PythonSpec* python : python_specs(test_case)) {
    for (const StatedPlacement& placement : python->placements) {
      if (std::ranges::any_of(placement.spreads, [&](const auto& entry) {
            return has_ratio_of_dim(entry.second.segments, preset, dim);
          }))
        return fmt::format("the segments of the placement '{}' may depend on it", placement.glob);
    }
  }
  return "";
}

std::string python_lengths_constraint(const Preset& preset, const Dim& dim) {
  std::vector<int64_t> lengths(dim.lengths.empty() ? std::vector{dim.size} : dim.lengths);
  const InputSpec* input = input_with_numbers(preset, lengths);
  // Kernels for packed sequences take cumulative lengths.
  std::partial_sum(lengths.begin(), lengths.end(), lengths.begin());
  if (input == nullptr) input = input_with_numbers(preset, lengths);
  return input == nullptr ? "" : fmt::format("'{}' has those numbers too", input->name);
}

std::string python_config_constraint(const Preset& preset, const Dim& dim) {
  for (const auto& [key, entry] : preset.config) {
    if (entry.value == dim.size && !any_glob_matches({"*head*", "*layers*", "*groups*", "*max*"}, key))
      return fmt::format("the config's '{}' has that number too", key);
  }
  return "";
}

int64_t python_patch_size(const Case& test_case, const Preset& preset) {
  constexpr int64_t kLargestPatch = 64;
  const auto found = preset.config.find("patch_size");
  const Json stated = found == preset.config.end() ? Json() : found->second.value;
  const Json size = stated.is_array() && !stated.empty() ? stated.back() : stated;
  if (size.is_number_integer()) return std::clamp<int64_t>(size.get<int64_t>(), 1, kLargestPatch);
  // A wrong guess would make diffusers reject the token count, so this assumes its usual default.
  return python_token_multiple(test_case) > 1 ? 2 : 1;
}

int64_t python_token_multiple(const Case& test_case) {
  const auto is_diffusers = [](const PythonSpec* python) {
    return python->parallelize.empty() || python->parallelize == "diffusers";
  };
  if (std::ranges::none_of(python_specs(test_case), is_diffusers)) return 1;
  std::vector<Located<Layout>> layouts = test_case.matrix.layouts;
  layouts.push_back(test_case.reference.layout);
  int64_t multiple = 1;
  for (const auto& [layout, where] : layouts) {
    if (!takes_any_count(layout))
      multiple = std::lcm(multiple, int64_t{layout.degree("ring")} * layout.degree("ulysses"));
  }
  return multiple;
}

}  // namespace lockstep
