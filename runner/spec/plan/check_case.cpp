#include "plan/check_case.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cases/reference_case.h"
#include "family/family.h"
#include "inputs/checkpoint.h"
#include "inputs/checkpoint_files.h"
#include "inputs/tensor_maker.h"
#include "inputs/weights.h"
#include "plan/check_blueprint.h"
#include "plan/check_model_kind.h"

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

// True if `exclude` leaves any cell with this preset and layout.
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

template <typename Step>
void attempt(Diagnostics& errors, const Step& step) {
  try {
    step();
  } catch (const InputError& error) {
    errors.add(error);
  }
}

// Throws InputError if the blueprint can't be known. Errors in the inputs that don't affect it go to
// `errors`.
Blueprint describe_model(const Case& test_case, const Preset& preset, Diagnostics& errors) {
  const ModelSpec& model = test_case.model;
  const Family& family = family_of(model);
  if (model.checkpoint) check_class(family, checkpoint_config(*model.checkpoint));
  ConfigReader config(effective_config(model, preset), model.where);
  InputReader inputs(preset, test_case.samples, std::ranges::count(test_case.matrix.trims, true) > 0);
  if (family.weights_depend_only_on_config) inputs.defer_errors();
  Blueprint blueprint = family.describe(config, inputs);
  errors.add(inputs.errors().sorted());
  return blueprint;
}

// An unreadable checkpoint may hold any part of the config, so only the case's own keys can be checked.
void check_config_keys(const Case& test_case, const Preset& preset, Diagnostics& errors) {
  const Family& family = family_of(test_case.model);
  ConfigReader config(effective_config({}, preset), test_case.model.where);
  InputReader inputs(preset, test_case.samples);
  Diagnostics ignored;
  attempt(ignored, [&] { family.describe(config, inputs); });
  errors.add(config.key_errors().sorted());
}

void check_against_blueprint(const Case& test_case, const std::string& preset, const Blueprint& blueprint,
                             const std::optional<Checkpoint>& checkpoint, Diagnostics& errors) {
  const ModelSpec& model = test_case.model;
  attempt(errors, [&] { check_weight_sizes(blueprint, model.where); });
  for (const Located<Layout>& layout : test_case.matrix.layouts) {
    if (is_used(test_case.matrix, preset, layout.value))
      attempt(errors, [&] { check_heads(layout, blueprint.heads); });
  }
  if (!test_case.reference.model)
    attempt(errors, [&] { check_heads(test_case.reference.layout, blueprint.heads); });
  if (checkpoint)
    attempt(errors, [&] { check_weights(*checkpoint, blueprint, model.rename, model.checkpoint->where); });
}

class ModelChecker {
 public:
  // Also checks the reference's model, if the case has one.
  void check(const Case& test_case) {
    const ModelSpec& model = test_case.model;
    attempt(case_errors_, [&] { check_model_kind(test_case); });
    if (test_case.reference.model) check(reference_case(test_case));
    std::optional<Checkpoint> checkpoint;
    if (model.checkpoint) attempt(case_errors_, [&] { checkpoint = open_checkpoint_of(model); });

    std::vector<Blueprint> blueprints;
    for (const auto& entry : test_case.presets) {
      const Preset& preset = entry.second;
      Diagnostics& errors = preset_errors_[entry.first];
      for (const InputSpec* input : tensor_inputs(preset.inputs))
        attempt(errors, [&] { const TensorMaker opened(input->name, std::get<TensorSpec>(input->kind)); });
      // The rest of a Python model is known only once it is built.
      if (model.is_python() || !preset.input_function.empty()) continue;
      attempt(errors, [&] {
        if (model.checkpoint && !checkpoint) {
          check_config_keys(test_case, preset, errors);
        } else {
          blueprints.push_back(describe_model(test_case, preset, errors));
          check_against_blueprint(test_case, entry.first, blueprints.back(), checkpoint, errors);
        }
      });
    }
    // A `dense` glob needs a match in only one preset, so all of them must be known.
    if (blueprints.size() < test_case.presets.size()) return;
    for (const auto& entry : test_case.patches) {
      for (const Located<std::string>& glob : entry.second.dense)
        attempt(case_errors_, [&] { check_dense(glob, blueprints); });
    }
  }

  // Lists each error once. An error that only some presets have names those presets.
  std::vector<Diagnostic> errors() const {
    std::map<std::string, std::vector<std::string>> presets_of;
    for (const auto& [name, found] : preset_errors_) {
      for (const Diagnostic& error : found.sorted()) presets_of[to_string(error)].push_back(name);
    }
    Diagnostics all = case_errors_;
    for (const auto& entry : preset_errors_) {
      for (Diagnostic& error : entry.second.sorted()) {
        const auto node = presets_of.extract(to_string(error));
        if (node.empty()) continue;
        if (const auto& names = node.mapped(); names.size() < preset_errors_.size())
          error.message +=
              fmt::format(" (in preset{} {})", names.size() == 1 ? "" : "s", fmt::join(names, ", "));
        all.add(error.where, error.message);
      }
    }
    return all.sorted();
  }

 private:
  Diagnostics case_errors_;
  std::map<std::string, Diagnostics> preset_errors_;
};

}  // namespace

Blueprint blueprint_of(const Case& test_case, const Preset& preset) {
  Diagnostics errors;
  Blueprint blueprint = describe_model(test_case, preset, errors);
  errors.throw_if_any();
  return blueprint;
}

std::vector<Diagnostic> find_model_errors(const Case& test_case) {
  ModelChecker checker;
  checker.check(test_case);
  return checker.errors();
}

void check_case(const Case& test_case) {
  if (const std::vector<Diagnostic> errors = find_model_errors(test_case); !errors.empty())
    throw InputError(errors);
}

}  // namespace lockstep
