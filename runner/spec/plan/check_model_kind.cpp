#include "plan/check_model_kind.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

void check_patch(const std::string& name, const Patch& patch, const ModelSpec& model, Diagnostics& errors) {
  const bool is_python = model.is_python();
  const auto suits_python = [](const std::string& built_in) { return built_in == "math_attention"; };
  const bool is_for_built_in = !std::ranges::all_of(patch.built_in, suits_python) || !patch.dense.empty();
  if (model.is_script() &&
      (is_for_built_in || !patch.python.empty() || !patch.compile.empty() || patch.autocast)) {
    errors.add(
        patch.where,
        fmt::format("patch '{}' changes the model; a command takes math_attention, 'args' and 'env'", name));
  } else if (!model.is_script() && !patch.args.empty()) {
    errors.add(patch.where, fmt::format("patch '{}' has 'args', which needs a model with a 'command'", name));
  } else if (is_python && is_for_built_in) {
    errors.add(patch.where, fmt::format("patch '{}' is for built-in families; a Python model takes "
                                        "math_attention, 'python', 'env', 'autocast' and 'compile'",
                                        name));
  } else if (!is_python && !patch.compile.empty()) {
    errors.add(patch.where, fmt::format("patch '{}' has 'compile', which needs a Python model", name));
  } else if (!is_python && (!patch.python.empty() || !patch.env.empty())) {
    errors.add(patch.where, fmt::format("patch '{}' has 'python' or 'env', which need a Python model", name));
  }
}

// Returns the first axis that the layout uses beyond `dp` and those that are `run`, or "".
std::string axis_beyond(const Layout& layout, const std::vector<std::string>& run) {
  for (const auto& [name, degree] : layout.axes()) {
    if (degree > 1 && name != "dp" && std::ranges::count(run, name) == 0) return name;
  }
  return layout.tp_sequence ? "tp_sequence" : "";
}

void check_adapter(const Located<Layout>& located, const std::string& adapter, Diagnostics& errors) {
  const auto refuse_beyond = [&](const std::vector<std::string>& run, std::string_view description) {
    if (const std::string axis = axis_beyond(located.value, run); !axis.empty())
      errors.add(located.where,
                 fmt::format("'parallelize: {}' runs {}, but not '{}'", adapter, description, axis));
  };
  if (adapter == "dtensor") refuse_beyond({"tp"}, "only 'tp' and 'dp'");
  if (adapter == "fsdp") refuse_beyond({"fsdp"}, "only 'fsdp' and 'dp'");
  if (adapter == "transformers") refuse_beyond({"tp", "ep", "pp"}, "only 'tp', 'ep', 'pp' and 'dp'");
  const bool has_tp = located.value.degree("tp") > 1;
  if (adapter == "transformers" && has_tp && located.value.degree("ep") > 1) {
    errors.add(located.where,
               "transformers runs 'tp' on the ranks of 'ep', not beside them; give only 'ep', with 'options: "
               "{tp_plan: auto}'");
  }
  if (adapter == "diffusers" && has_tp && located.value.token_shards() > 1) {
    errors.add(located.where, "'parallelize: diffusers' runs 'ulysses' and 'ring', or else 'tp'");
  } else if (adapter == "diffusers") {
    refuse_beyond({"ulysses", "ring", "tp"}, "'ulysses' and 'ring', or else 'tp'");
  }
}

void check_layout(const Located<Layout>& located, const ModelSpec& model, Diagnostics& errors) {
  const auto& [layout, where] = located;
  if (model.is_script() && (!layout.options.is_null() || layout.tp_sequence)) {
    errors.add(where, "a command's layout has only axes; pass anything else in a patch's 'args'");
  } else if (model.python) {
    check_adapter(located, model.python->parallelize, errors);
  } else if (!layout.other_axes.empty()) {
    errors.add(where, fmt::format("the axis '{}' needs a Python model", layout.other_axes.front().name));
  } else if (!layout.options.is_null()) {
    errors.add(where, "a layout's 'options' need a Python model");
  }
}

void check_padding(const StatedPlacement& stated, const Preset& preset, const Location& where,
                   Diagnostics& errors) {
  const auto padding = stated.padding.value_or(std::nullopt);
  if (!padding) return;
  const auto is_padded = [](const Dim& dim) { return !dim.lengths.empty(); };
  if (const auto count = std::ranges::count_if(preset.dims, is_padded); padding->dims.empty() && count != 1) {
    errors.add(where, fmt::format("the placement of '{}' needs {}", stated.glob,
                                  count == 0 ? "a dim with 'lengths'" : "'padded_dims'"));
  }
  for (const std::string& name : padding->dims) {
    if (std::ranges::count(preset.dims, name, &Dim::name) == 0)
      errors.add(where, fmt::format("the placement of '{}' names the unknown dim '{}'", stated.glob, name));
  }
}

void check_backward(const Case& test_case, const Location& where, Diagnostics& errors) {
  const ReferenceSpec& reference = test_case.reference;
  const ModelSpec& model =
      test_case.model.is_python() ? reference.model.value_or(test_case.model) : test_case.model;
  if (!model.is_python()) {
    errors.add(where,
               fmt::format("'backward' needs a Python model; the built-in family '{}' has only a forward",
                           model.family.value));
  } else if (reference.layout.value.ranks() > 1) {
    errors.add(reference.layout.where, "'backward' needs a reference on one rank");
  }
}

void check_steps(const Case& test_case, const Location& where, Diagnostics& errors) {
  if (!test_case.model.is_python() || !test_case.reference.model.value_or(test_case.model).is_python()) {
    errors.add(where, "'steps' needs a Python model or a command; a built-in family has no loop");
  } else if (test_case.backward) {
    errors.add(where, "'steps' can't be used with 'backward', because it replaces each step's inputs");
  }
}

}  // namespace

void check_model_kind(const Case& test_case) {
  Diagnostics errors;
  const ModelSpec& model = test_case.model;
  std::vector<std::string> patches = test_case.matrix.patches;
  std::vector<Located<Layout>> layouts = test_case.matrix.layouts;
  if (!test_case.reference.model) {
    patches.push_back(test_case.reference.patch);
    layouts.push_back(test_case.reference.layout);
  }
  for (const std::string& name : patches) check_patch(name, test_case.patches.at(name), model, errors);
  for (const Located<Layout>& layout : layouts) check_layout(layout, model, errors);

  if (test_case.backward) check_backward(test_case, test_case.backward->where, errors);
  if (test_case.steps) check_steps(test_case, test_case.steps->where, errors);
  for (const auto& [name, patch] : test_case.patches) {
    if (patch.approximate && test_case.backward)
      errors.add(patch.where,
                 fmt::format("patch '{}' is 'approximate', and a budget does not cover 'backward'", name));
  }

  for (const auto& [name, preset] : test_case.presets) {
    if (model.python) {
      for (const StatedPlacement& stated : model.python->placements)
        check_padding(stated, preset, model.where, errors);
    }
    if (preset.input_function.empty()) continue;
    if (!model.is_python()) errors.add(preset.inputs_where, "inputs from a function need a Python model");
    if (std::ranges::count(test_case.matrix.trims, true) > 0)
      errors.add(preset.inputs_where, "'padding: trim' can't cut inputs that come from a function");
  }
  errors.throw_if_any();
}

}  // namespace lockstep
