#include "subjects/check_case.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cases/reference_case.h"
#include "core/glob.h"
#include "models/family.h"
#include "subjects/check_subject_kind.h"
#include "subjects/checkpoint.h"
#include "subjects/checkpoint_files.h"
#include "subjects/tensor_maker.h"
#include "subjects/weights.h"
#include "subjects/wording.h"

namespace lockstep {
namespace {

const Family& family_of(const ModelSpec& model) {
  std::vector<std::string> names;
  for (const Family& family : families()) {
    if (family.name == model.family.value) return family;
    names.push_back(family.name);
  }
  throw InputError(model.family.where, fmt::format("unknown family '{}'{}", model.family.value,
                                                   suggestion(model.family.value, names)));
}

void check_class(const Family& family, const Config& stored) {
  const auto found = stored.find("_class_name");
  if (found == stored.end() || found->second.value == Json(family.class_name)) return;
  const auto& [name, where] = found->second;
  std::string message =
      fmt::format("the checkpoint is of class {}, and family '{}' is {}",
                  name.is_string() ? name.get<std::string>() : name.dump(), family.name, family.class_name);
  for (const Family& other : families()) {
    if (name == Json(other.class_name)) message += fmt::format("; use family '{}'", other.name);
  }
  throw InputError(where, message);
}

// Whether `exclude` leaves any cell of this preset and layout.
bool is_used(const Matrix& matrix, const std::string& preset, const Layout& layout) {
  using std::ranges::any_of;
  return any_of(matrix.seeds, [&](int64_t seed) {
    return any_of(matrix.dtypes, [&](DType dtype) {
      return any_of(matrix.batches, [&](int64_t batch) {
        return any_of(matrix.trims, [&](bool trim) {
          return any_of(matrix.patches, [&](const std::string& patch) {
            const Cell cell{preset, seed, dtype, batch, trim, patch, layout};
            return std::ranges::none_of(matrix.exclude,
                                        [&](const Selector& rule) { return rule.matches(cell); });
          });
        });
      });
    });
  });
}

void check_heads(const Located<Layout>& located, int64_t heads) {
  const Layout& layout = located.value;
  const int64_t groups = int64_t{layout.tp} * layout.ulysses;
  if (heads % groups == 0) return;
  std::string degrees = fmt::format("tp {} times ulysses {} is {}, which", layout.tp, layout.ulysses, groups);
  if (layout.ulysses == 1) degrees = fmt::format("tp {}", layout.tp);
  if (layout.tp == 1) degrees = fmt::format("ulysses {}", layout.ulysses);
  throw InputError(located.where, fmt::format("{} does not divide the model's {} attention head{}", degrees,
                                              heads, heads == 1 ? "" : "s"));
}

void check_weights(const Checkpoint& checkpoint, const Blueprint& blueprint, const Renames& rename,
                   const Location& where) {
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> misshapen;
  std::vector<std::string> not_floating;
  std::set<std::string> known;
  for (const auto& [own_name, weight] : blueprint.weights) {
    const std::string& name = *known.insert(renamed(rename, own_name)).first;
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end()) {
      missing.push_back(name);
    } else if (const StoredTensor& stored = found->second; stored.shape() != weight.shape) {
      misshapen.push_back(
          fmt::format("{} is {} instead of {}", name, to_string(stored.shape()), to_string(weight.shape)));
    } else if (!is_floating(stored.dtype())) {
      not_floating.push_back(fmt::format("{} is {}", name, name_of(stored.dtype())));
    }
  }
  for (const auto& entry : checkpoint.tensors) {
    if (!known.contains(entry.first)) extra.push_back(entry.first);
  }

  std::vector<std::string> faults;
  const auto list = [&](const std::vector<std::string>& weights, std::string_view fault) {
    if (weights.empty()) return;
    faults.push_back(fmt::format("{} weight{} {} ({})", weights.size(), weights.size() == 1 ? "" : "s", fault,
                                 first_few(weights)));
  };
  list(missing, "missing");
  list(extra, "that the model does not have");
  list(misshapen, "of the wrong shape");
  list(not_floating, "not floating");
  if (faults.empty()) return;
  throw InputError(where, fmt::format("the checkpoint {} does not fit the model: {}",
                                      checkpoint.root.string(), fmt::join(faults, "; ")));
}

void check_dense(const Located<std::string>& glob, const std::vector<Blueprint>& blueprints) {
  std::set<std::string> split;
  bool matches_unsplit = false;
  for (const Blueprint& blueprint : blueprints) {
    for (const auto& [path, linear] : blueprint.linears) {
      const bool matches = glob_matches(glob.value, path);
      if (matches && linear.split != Split::none) return;
      matches_unsplit = matches_unsplit || matches;
      if (linear.split != Split::none) split.insert(path);
    }
  }
  if (matches_unsplit) {
    throw InputError(glob.where,
                     fmt::format("'{}' matches only linears that `tp` leaves whole, so `dense` would "
                                 "change nothing",
                                 glob.value));
  }
  throw InputError(glob.where,
                   fmt::format("'{}' matches no linear of the model{}", glob.value,
                               short_suggestion(glob.value, {split.begin(), split.end()}, "`tp` splits")));
}

// Gathers mistakes. One that several presets share is told once, and names them unless all have it.
class Mistakes {
 public:
  template <typename Step>
  void attempt(const std::string& preset, const Step& step) {
    try {
      step();
    } catch (const InputError& error) {
      for (const Diagnostic& diagnostic : error.diagnostics()) add(preset, diagnostic);
    }
  }

  void throw_if_any(size_t preset_count) const {
    Diagnostics all;
    for (const auto& [diagnostic, presets] : found_) {
      std::string message = diagnostic.message;
      if (!presets.contains(kWholeCase) && presets.size() < preset_count) {
        message += fmt::format(" (in preset{} {})", presets.size() == 1 ? "" : "s", fmt::join(presets, ", "));
      }
      all.add(diagnostic.where, message);
    }
    all.throw_if_any();
  }

  static constexpr const char* kWholeCase = "";

 private:
  struct Found {
    Diagnostic diagnostic;
    std::set<std::string> presets;
  };

  void add(const std::string& preset, const Diagnostic& diagnostic) {
    const auto text_of = [](const Found& found) { return to_string(found.diagnostic); };
    const auto seen = std::ranges::find(found_, to_string(diagnostic), text_of);
    (seen == found_.end() ? found_.emplace_back(Found{diagnostic}) : *seen).presets.insert(preset);
  }

  std::vector<Found> found_;
};

void check_layouts(const Case& test_case, const std::string& preset, const Blueprint& blueprint,
                   Mistakes& mistakes) {
  for (const Located<Layout>& layout : test_case.matrix.layouts) {
    if (!is_used(test_case.matrix, preset, layout.value)) continue;
    mistakes.attempt(preset, [&] { check_heads(layout, blueprint.heads); });
  }
  if (!test_case.reference.model)
    mistakes.attempt(preset, [&] { check_heads(test_case.reference.layout, blueprint.heads); });
}

}  // namespace

Blueprint blueprint_of(const Case& test_case, const Preset& preset) {
  const ModelSpec& model = test_case.model;
  const Family& family = family_of(model);
  if (model.checkpoint) check_class(family, checkpoint_config(*model.checkpoint));
  ConfigReader config(effective_config(model, preset), model.where);
  InputReader inputs(preset, test_case.samples, std::ranges::count(test_case.matrix.trims, true) > 0);
  return family.describe(config, inputs);
}

void check_case(const Case& test_case) {
  Mistakes mistakes;
  mistakes.attempt(Mistakes::kWholeCase, [&] { check_subject_kind(test_case); });
  if (test_case.reference.model)
    mistakes.attempt(Mistakes::kWholeCase, [&] { check_case(reference_case(test_case)); });
  const auto& weights = test_case.model.checkpoint;
  std::optional<Checkpoint> checkpoint;
  if (weights) mistakes.attempt(Mistakes::kWholeCase, [&] { checkpoint = open_checkpoint(*weights); });

  std::vector<Blueprint> blueprints;
  for (const auto& entry : test_case.presets) {
    const std::string& name = entry.first;
    const Preset& preset = entry.second;
    for (const InputSpec* input : tensor_inputs(preset.inputs)) {
      mistakes.attempt(name,
                       [&] { const TensorMaker opened(input->name, std::get<TensorSpec>(input->kind)); });
    }
    // The rest of a Python model is known only once it is built.
    if (test_case.model.python || !preset.input_function.empty()) continue;
    // A broken checkpoint may have been meant to supply the config, and the defaults would mislead.
    if (weights && !checkpoint) {
      mistakes.attempt(name, [&] { family_of(test_case.model); });
      continue;
    }
    const size_t described = blueprints.size();
    mistakes.attempt(name, [&] { blueprints.push_back(blueprint_of(test_case, preset)); });
    if (blueprints.size() == described) continue;

    const Blueprint& blueprint = blueprints.back();
    check_layouts(test_case, name, blueprint, mistakes);
    if (checkpoint)
      mistakes.attempt(
          name, [&] { check_weights(*checkpoint, blueprint, test_case.model.rename, weights->where); });
  }

  if (blueprints.size() == test_case.presets.size()) {
    for (const auto& entry : test_case.patches) {
      for (const Located<std::string>& glob : entry.second.dense) {
        mistakes.attempt(Mistakes::kWholeCase, [&] { check_dense(glob, blueprints); });
      }
    }
  }
  mistakes.throw_if_any(test_case.presets.size());
}

}  // namespace lockstep
