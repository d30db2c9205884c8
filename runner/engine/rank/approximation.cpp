#include "rank/approximation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "compare/measure.h"
#include "compare/step_index.h"
#include "rank/leaked_state.h"
#include "rank/output_copies.h"

namespace lockstep {
namespace {

// Measures each tap of sample 0, and replaces it with the reference's. A module's error is then its own.
class OwnErrorSink final : public TapSink {
 public:
  explicit OwnErrorSink(StoredTaps& reference)
      : reference_(reference), steps_(reference.notes().steps, reference.order()) {
    for (const std::string& tap : reference.order()) places_.emplace(tap, places_.size());
  }

  bool wants(std::string_view tap) const override { return is_output(tap) || places_.contains(tap); }
  void add(TapPiece /*piece*/) override {}
  bool intervenes() const override { return true; }
  bool substitutes_step_inputs() const override { return true; }

  std::optional<Array> substitute(const TapPiece& piece) override {
    const Array& own = piece.values;
    const std::optional<Array> expected = reference_.tap(0, piece.name);
    if (!expected) return std::nullopt;
    const std::string_view cause = cause_of(piece.name);
    if (expected->shape() != own.shape() || epsilon_of(own.dtype()) == 0 ||
        is_complex(expected->dtype()) != is_complex(own.dtype()))
      return std::nullopt;
    const double error = measure(*expected, own, std::nullopt, {}, {.with_median = false}).relative_error;
    if (std::isfinite(error) && !cause.empty()) {
      auto& [squares, calls] = by_module_[std::string(cause)];
      squares += error * error;
      ++calls;
    }
    return expected->cast(own.dtype());
  }

  std::vector<ModuleError> largest(bool keeps_all_steps) const {
    constexpr size_t kListed = 5;
    std::vector<ModuleError> errors;
    for (const auto& [module, sums] : by_module_) {
      const double error = std::sqrt(sums.first / sums.second);
      if (error > 10 * epsilon_of(DType::float32)) errors.push_back({module, error});
    }
    // In a step that is not kept, the result has the errors of all modules inside it.
    const auto is_step = [&](const ModuleError& each) { return steps_.is_result(each.module); };
    if (!keeps_all_steps && !std::ranges::all_of(errors, is_step)) std::erase_if(errors, is_step);
    std::ranges::stable_sort(errors, std::greater(), &ModuleError::relative_error);
    errors.resize(std::min(errors.size(), kListed));
    return errors;
  }

 private:
  // The module that the error of the next tap comes from, or "". The first tap after a skipped module has the
  // error of skipping it.
  std::string_view cause_of(const std::string& tap) {
    const size_t place = places_.find(tap)->second;
    const std::string_view module = module_of(tap);
    const bool follows_gap = place > std::exchange(next_, place + 1);
    const std::string_view before = place == 0 ? module : module_of(reference_.order()[place - 1]);
    has_skipped_steps_ |= follows_gap && steps_.is_result(before);
    if (follows_gap && !before.starts_with(std::string(module) + ".")) return before;
    // The loop's own state has the error of those steps.
    const bool inherits = steps_.is_input(tap) || (has_skipped_steps_ && steps_.is_result(before));
    return is_output(tap) || inherits ? "" : module;
  }

  StoredTaps& reference_;
  std::map<std::string, size_t, std::less<>> places_;
  StepIndex steps_;
  size_t next_ = 0;
  bool has_skipped_steps_ = false;
  std::map<std::string, std::pair<double, int>> by_module_;
};

// On rank 0 alone.
std::vector<ModuleError> modules_with_most_error(const Execution& execution, const RunNotes& notes) {
  Model model = execution.model;
  model.cell.layout = {};
  model.cell.trim = false;
  const std::shared_ptr<StoredTaps> reference = execution.recording.open(execution.run().reference);
  OwnErrorSink sink(*reference);
  ForwardOptions options{&sink};
  options.structure = notes.structure;
  // The patch may need its layout.
  const auto failure = try_on_all_ranks(
      execution.alone(), [&] { model.forward(*model.load(execution.alone()), 0, {0, 1}, options); });
  return failure ? std::vector<ModuleError>()
                 : sink.largest(model.test_case->steps.value_or(StepsSpec()).keep.empty());
}

Model without_patch(Model model) {
  const ReferenceSpec& reference = model.test_case->reference;
  model.cell.patch = reference.model ? kNoPatch : reference.patch;
  model.steps = nullptr;
  return model;
}

// On rank 0 alone. Half precision cannot tell a patch that only rounds differently from one that loses a
// little, but float32 can. Equal bits say nothing, as the patch may apply only to half precision.
bool only_rounds_in_float32(const Execution& execution) {
  constexpr double kMaxRounding = 1e-5;
  Model model = execution.model;
  model.cell = {model.cell.preset, model.cell.seed, DType::float32, 1, false, model.cell.patch};
  model.precision = {DType::float32};
  model.steps = nullptr;
  RunGroup& alone = execution.alone();
  std::vector<double> errors{0};
  try_on_all_ranks(alone, [&] {
    const Model plain = without_patch(model);
    const Served expected = serve_request(plain, *plain.load(alone), alone, 0, {});
    execution.start_clock();
    std::ranges::copy(expected.distances_to(serve_request(model, *model.load(alone), alone, 0, {})),
                      std::back_inserter(errors));
  });
  return std::ranges::max(errors) > 0 && std::ranges::max(errors) < kMaxRounding;
}

// Collective. The same cell without the patch, which rounds as the variant does wherever that loses nothing.
PassSummary run_without_patch(const Execution& execution, const RunNotes& notes) {
  const Model model = without_patch(execution.model);
  ForwardOptions options;
  options.structure = notes.structure;
  const std::unique_ptr<Subject> subject = model.load(execution.group());
  execution.start_clock();
  PassSummary pass;
  for (int64_t batch = 0; batch < model.batch_count(); ++batch) {
    const Served served = serve_request(model, *subject, execution.group(), batch, options);
    pass.output_checksums.push_back(served.checksums());
    pass.module_calls += served.report.module_calls;
  }
  return pass;
}

int64_t sum_over_ranks(RunGroup& group, int64_t own) {
  int64_t sum = 0;
  for (const std::string& each : group.share(std::to_string(own))) sum += std::stoll(each);
  return sum;
}

}  // namespace

void complete_approximation(const Execution& execution, const RunNotes& notes, const PassSummary& pass,
                            Outcome& outcome) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  if (model.patch().check.warm_up && notes.has_warm_up && model.test_case->model.is_python()) {
    outcome.basis.warm_up = true;
    if (auto leak = differs_after_request(execution, notes, pass.output_checksums.front()))
      outcome.divergence = std::move(leak);
  }

  PassSummary plain;
  if (const auto failure = try_on_all_ranks(group, [&] { plain = run_without_patch(execution, notes); }))
    outcome.basis.left_out.push_back("the same cell without the patch, which failed: " + *failure);
  const bool has_changed_bits = on_any_rank(group, plain.output_checksums != pass.output_checksums);
  const int64_t plain_calls = sum_over_ranks(group, plain.module_calls);
  const int64_t own_calls = sum_over_ranks(group, pass.module_calls);
  if (group.rank() > 0) return;

  Approximation& approximation = outcome.approximation.value();
  approximation.module_calls = plain_calls;
  approximation.skipped_calls = std::max<int64_t>(plain_calls - own_calls, 0);
  execution.start_clock();
  approximation.modules = modules_with_most_error(execution, notes);
  const auto is_like_rounding = [&](const ModuleError& each) {
    return each.relative_error < 2 * epsilon_of(model.cell.dtype);
  };
  if (has_changed_bits && is_half(model.cell.dtype) && !notes.script && approximation.skipped_calls == 0 &&
      std::ranges::all_of(approximation.modules, is_like_rounding) && only_rounds_in_float32(execution)) {
    approximation.is_only_rounding = true;
    approximation.modules.clear();
  }
  // Tokens and pixels may stay the same although the values before them change.
  const bool has_effect = (has_changed_bits && !approximation.is_only_rounding) ||
                          (approximation.has_only_integers && !approximation.modules.empty());
  if (has_effect || model.patch().unverifiable || !outcome.untested.empty()) return;
  outcome.untested = fmt::format("the approximate patch '{}' never took effect: the result is the same {}",
                                 model.cell.patch, has_changed_bits ? "within rounding" : "without it");
}

}  // namespace lockstep
