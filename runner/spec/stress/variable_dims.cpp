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

// A patch of a video is no larger.
constexpr int64_t kLargestStep = 16;

// Whether a mask tells the model of the dim's lengths. Of a joint mask without padding, the smallest dim is
// taken for the prompt.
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

class KnobFinder {
 public:
  KnobFinder(const Case& test_case, const std::string& preset)
      : case_(test_case),
        base_(preset),
        preset_(test_case.presets.at(preset)),
        has_python_(test_case.model.python ||
                    (test_case.reference.model && test_case.reference.model->python)),
        widest_split_(token_splits(test_case).back()) {}

  Knobs find() {
    if (!preset_.input_function.empty()) return {{}, {"the inputs: a function makes them"}};
    for (const Dim& dim : preset_.dims) {
      if (std::ranges::any_of(preset_.inputs,
                              [&](const InputSpec& input) { return is_shaped_by(input, dim.name); }))
        add_dim(dim);
    }
    add_bare_axes();
    if (std::ranges::none_of(preset_.dims, [&](const Dim& dim) {
          return is_masked_prompt(preset_, dim) || !dim.lengths.empty();
        }))
      knobs_.left_alone.emplace_back("lengths: no input is a `mask`, so nothing can be padded");
    return knobs_;
  }

 private:
  bool allows(Dim dim) const {
    return accepts(case_, {stress_preset_name(base_, kMostVariations + 1), base_, {std::move(dim)}});
  }

  void add_dim(const Dim& dim) {
    Knob knob{dim, 1, dim.size, dim.size};
    const bool is_masked = is_masked_prompt(preset_, dim);
    std::string tie = has_python_ && is_masked ? python_lengths_tie(preset_, dim) : "";
    if (!is_masked && !dim.lengths.empty()) tie = "no `mask` tells the model of its lengths";
    if (!tie.empty()) {
      knobs_.left_alone.push_back(fmt::format("{}: {}", dim.name, tie));
      return;
    }
    if (is_masked) free_lengths(knob);
    if (const std::string why = free_size(knob); !why.empty())
      knobs_.left_alone.push_back(fmt::format("the size of {}: {}", dim.name, why));
    if (knob.resizes() || knob.length_step > 0) knobs_.free.push_back(knob);
  }

  void free_lengths(Knob& knob) {
    const Dim& dim = knob.dim;
    if (!allows({dim.name, dim.size, {1}})) {
      knobs_.left_alone.push_back(fmt::format("the lengths of {}: the model can't take it padded", dim.name));
      return;
    }
    // Under `trim` a length becomes a token count.
    const bool trims = std::ranges::count(case_.matrix.trims, true) > 0;
    knob.length_step = has_python_ && trims ? python_token_multiple(case_) : 1;
  }

  // Gives the knob its range of sizes, or says why it has none.
  std::string free_size(Knob& knob) const {
    const Dim& dim = knob.dim;
    for (const InputSpec& input : preset_.inputs) {
      if (!follow_dims(input, preset_, {{dim.name, dim.size + 1}}))
        return fmt::format("'{}' holds values for this size", input.name);
    }
    if (std::string tie = has_python_ ? python_size_tie(case_, preset_, dim) : ""; !tie.empty()) return tie;
    const int64_t multiple = has_python_ ? python_token_multiple(case_) : 1;
    for (int64_t step = multiple; step <= kLargestStep * multiple; step *= 2) {
      if (!allows({dim.name, dim.size + step, dim.lengths})) continue;
      // A Python model may have tables no longer than its case needs, and rarely expects an empty shard.
      const int64_t least = has_python_ ? 2 * widest_split_ : 1;
      const int64_t most = has_python_ ? dim.size : dim.size + (step * widest_split_);
      const Knob freed{dim, step, (least + step - 1) / step * step, most / step * step, knob.length_step};
      if (!freed.resizes()) return "it is too small to shrink";
      knob = freed;
      return "";
    }
    return "the model takes no other";
  }

  void add_bare_axes() {
    const std::vector<BareAxis> axes = bare_axes(preset_);
    const size_t before = knobs_.free.size();
    for (const BareAxis& axis : axes) {
      Knob knob{{axis.name(), axis.size}};
      if (!case_.model.python && free_size(knob).empty()) knobs_.free.push_back(knob);
    }
    if (knobs_.free.size() - before < axes.size() && (case_.model.python || preset_.dims.empty()))
      knobs_.left_alone.emplace_back("extents written as numbers: name one under `dims` to have it varied");
  }

  const Case& case_;
  const std::string& base_;
  const Preset& preset_;
  bool has_python_;
  int64_t widest_split_;
  Knobs knobs_;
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

Knobs knobs_of(const Case& test_case, const std::string& preset) {
  return KnobFinder(test_case, preset).find();
}

}  // namespace lockstep
