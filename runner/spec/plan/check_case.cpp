#include "plan/check_case.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "cases/reference_case.h"
#include "family/family.h"
#include "inputs/checkpoint.h"
#include "inputs/checkpoint_files.h"
#include "inputs/tensor_maker.h"
#include "inputs/weights.h"
#include "plan/check_blueprint.h"
#include "plan/check_subject_kind.h"
#include "plan/preset_errors.h"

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

// The family of a case, which its checkpoint must not contradict.
const Family& fitting_family(const ModelSpec& model) {
  const Family& family = family_of(model);
  if (model.checkpoint) check_class(family, checkpoint_config(*model.checkpoint));
  return family;
}

InputReader input_reader(const Case& test_case, const Preset& preset) {
  return {preset, test_case.samples, std::ranges::count(test_case.matrix.trims, true) > 0};
}

// One pass over a case, with one guess for whatever its mistakes have hidden.
class CaseInspection {
 public:
  CaseInspection(Case test_case, Doubts doubts, Guess guess)
      : case_(std::move(test_case)), doubts_(std::move(doubts)), guess_(guess) {}

  PresetErrors run() {
    if (!case_.model.python && case_.model.family.value.empty()) return found_;
    if (doubts_.reference) case_.reference = {};
    attempt(kWholeCase, [&] { check_subject_kind(case_); });
    if (case_.reference.model) found_.add(CaseInspection(reference_case(case_), doubts_, guess_).run());
    open_weights();

    std::vector<Blueprint> blueprints;
    for (const auto& [name, preset] : case_.presets) {
      if (auto blueprint = inspect_preset(name, preset)) blueprints.push_back(std::move(*blueprint));
    }
    if (blueprints.empty() || blueprints.size() < case_.presets.size()) return found_;
    for (const auto& entry : case_.patches) {
      for (const Located<std::string>& glob : entry.second.dense)
        attempt(kWholeCase, [&] { check_dense(glob, blueprints); });
    }
    return found_;
  }

 private:
  template <typename Step>
  void attempt(const std::string& preset, const Step& step) {
    try {
      step();
    } catch (const InputError& error) {
      found_.add(preset, error.diagnostics());
    }
  }

  void open_weights() {
    auto& weights = case_.model.checkpoint;
    if (weights) attempt(kWholeCase, [&] { checkpoint_ = open_checkpoint(*weights); });
    if (!weights || checkpoint_) return;
    // It may have been meant to supply the config, and the defaults would mislead.
    weights.reset();
    for (const auto& entry : case_.presets) doubts_.presets[entry.first].config.others = true;
  }

  std::optional<Blueprint> inspect_preset(const std::string& name, const Preset& preset) {
    for (const InputSpec* input : tensor_inputs(preset.inputs))
      attempt(name, [&] { const TensorMaker opened(input->name, std::get<TensorSpec>(input->kind)); });
    // The rest of a Python model is known only once it is built.
    if (case_.model.python || !preset.input_function.empty()) return std::nullopt;
    std::optional<Blueprint> blueprint;
    attempt(name, [&] { blueprint = describe(name, preset); });
    if (!blueprint) return std::nullopt;

    attempt(name, [&] { check_weight_sizes(*blueprint, case_.model.where); });
    for (const Located<Layout>& layout : case_.matrix.layouts) {
      if (doubts_.exclude || !is_used(case_.matrix, name, layout.value)) continue;
      attempt(name, [&] { check_heads(layout, blueprint->heads); });
    }
    if (!case_.reference.model) attempt(name, [&] { check_heads(case_.reference.layout, blueprint->heads); });
    if (checkpoint_) {
      attempt(name, [&] {
        check_weights(*checkpoint_, *blueprint, case_.model.rename, case_.model.checkpoint->where);
      });
    }
    return blueprint;
  }

  // Goes on past mistakes in the config and the inputs, as far as it can.
  std::optional<Blueprint> describe(const std::string& name, const Preset& preset) {
    const Family& family = fitting_family(case_.model);
    const Doubts::Sections& unread = doubts_.presets[name];
    std::optional<Blueprint> blueprint;
    std::optional<ConfigReader> config =
        ConfigReader(effective_config(case_.model, preset), case_.model.where, unread.config, guess_);
    for (; config; config = config->mended()) {
      InputReader inputs = input_reader(case_, preset);
      inputs.keep_going(unread.inputs, guess_);
      attempt(name, [&] { blueprint = family.describe(*config, inputs); });
      found_.add(name, inputs.kept());
    }
    return blueprint;
  }

  Case case_;
  Doubts doubts_;
  Guess guess_;
  std::optional<Checkpoint> checkpoint_;
  PresetErrors found_;
};

// `is_refused` says that the case has other mistakes.
std::vector<Diagnostic> model_mistakes(const Case& test_case, const Doubts& doubts, bool is_refused) {
  const PresetErrors first = CaseInspection(test_case, doubts, Guess::first).run();
  if (first.empty()) return {};
  const PresetErrors certain = first.shared_with(CaseInspection(test_case, doubts, Guess::second).run());
  return (certain.empty() && !is_refused ? first : certain).told(test_case.presets.size());
}

}  // namespace

Blueprint blueprint_of(const Case& test_case, const Preset& preset) {
  const Family& family = fitting_family(test_case.model);
  ConfigReader config(effective_config(test_case.model, preset), test_case.model.where);
  InputReader inputs = input_reader(test_case, preset);
  return family.describe(config, inputs);
}

void check_case(const Case& test_case) {
  const std::vector<Diagnostic> mistakes = model_mistakes(test_case, {}, false);
  if (!mistakes.empty()) throw InputError(mistakes);
}

std::vector<Diagnostic> all_mistakes(const Draft& draft) {
  std::vector<Diagnostic> all = draft.mistakes;
  if (!draft.readable) return all;
  Case readable = *draft.readable;
  const bool is_refused = !all.empty();
  // They name dims, which may be among what is unread.
  if (is_refused && readable.model.python) readable.model.python->placements.clear();
  if (is_refused && readable.reference.model && readable.reference.model->python)
    readable.reference.model->python->placements.clear();
  std::ranges::copy(model_mistakes(readable, is_refused ? draft.doubts : Doubts(), is_refused),
                    std::back_inserter(all));
  std::ranges::stable_sort(all, {}, [&](const Diagnostic& each) {
    const bool is_here = each.where.file == readable.file.string() && each.where.line > 0;
    return is_here ? std::tuple(0, each.where.line, each.where.column) : std::tuple(1, 0, 0);
  });
  return all;
}

}  // namespace lockstep
