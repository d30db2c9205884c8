#include "results/stress_verdict.h"

#include <fmt/format.h>

#include "cases/patch_precision.h"
#include "cases/preset_name.h"
#include "cases/skip_rules.h"

namespace lockstep {
namespace {

// An overflow need not leave a NaN: dividing by an infinite variance or sum gives zeros, an error of 100%.
constexpr double kErrorOfZeros = 0.75;
// If that happens in only a few rows, the error is smaller, but in float32 it is far above any noise.
constexpr double kErrorOfFewRows = 0.05;
constexpr double kRatioOfFewRows = 1e4;

bool has_nan_fill(const Case& test_case, const Cell& cell) {
  return test_case.presets.at(cell.preset).stress.nan_fill.value_or(false);
}

// The gradient behind a saturated gate is all rounding, so only its NaNs count.
bool shows_overflow(const Plan& plan, size_t run, const std::optional<Divergence>& first) {
  if (!first) return false;
  const bool is_float32 =
      !is_half(precisions_of(plan.case_of(plan.runs[run]), plan.runs[run].cell).coarser());
  const bool is_far_over_noise = is_float32 && first->noise_ratio.value_or(0) >= kRatioOfFewRows;
  const bool is_gross =
      first->mean_error.value_or(0) >= (is_far_over_noise ? kErrorOfFewRows : kErrorOfZeros);
  return !first->not_finite_tap.empty() || (is_forward(first->tap) && is_gross);
}

Verdict judge_scaled(const Plan& plan, const Combination& combination, const std::vector<Outcome>& outcomes,
                     Verdict verdict) {
  if (verdict.status == Status::error)
    return {Status::skipped, "the scaled values leave too little to compare: " + verdict.reason};
  if (!verdict.first_divergence) return verdict;
  const size_t run = combination.run.value();
  const Outcome& own = outcomes.at(run);
  const Divergence& first = *verdict.first_divergence;
  // A lossy patch may lose any amount of accuracy with values that it was not tuned for.
  const bool is_over_budget = verdict.divergence_kind == DivergenceKind::budget;
  if (is_over_budget ? !first.not_finite_tap.empty() : shows_overflow(plan, run, first)) return verdict;
  if (const auto twin = combination.twin; twin && shows_overflow(plan, *twin, outcomes.at(*twin).divergence))
    return verdict;
  if (own.approximation || !own.divergence || !shows_overflow(plan, run, own.divergence)) {
    return {
        Status::skipped,
        fmt::format("'{}' differs, but shows no overflow, and scaled values magnify rounding", first.tap)};
  }
  // The twin differs earlier, but only by rounding.
  verdict.first_divergence = own.divergence;
  verdict.from_twin = false;
  verdict.set_kind(DivergenceKind::precision);
  verdict.reason = fmt::format("{} diverges: {}", own.divergence->label(), own.divergence->detail);
  return verdict;
}

}  // namespace

bool is_scaled_variation(const Case& test_case, const std::string& preset) {
  if (!is_stress_variation(test_case, preset)) return false;
  const ValueVariation* variation = value_variation(stress_label_of(preset).value_or(""));
  return variation != nullptr && variation->kind != ValueVariation::Kind::nan_fill;
}

std::optional<Verdict> judge_stressed_reference(const Plan& plan, const Run& run,
                                                const std::vector<Outcome>& outcomes) {
  if (!run.reference || outcomes.at(*run.reference).end != Outcome::End::error) return std::nullopt;
  const Outcome& reference = outcomes[*run.reference];
  const Case& test_case = plan.case_of(run);
  const ModelSpec& model = test_case.reference_model();
  const bool is_not_finite = reference.cause == FailureCause::not_finite;
  if (is_scaled_variation(test_case, run.cell.preset) &&
      (is_not_finite || reference.cause == FailureCause::constant)) {
    return Verdict{Status::skipped, fmt::format("the reference {} with the scaled values: {}",
                                                is_not_finite ? "overflows" : "saturates", reference.reason)};
  }
  if (is_not_finite && has_nan_fill(test_case, run.cell)) {
    return Verdict{Status::error,
                   fmt::format("its reference failed: {}; if that is finite without stress.nan_fill, the "
                               "reference reads uninitialised memory, such as that of torch.empty",
                               reference.reason)};
  }
  // The sizes that a Python model accepts are not known in advance. A NaN fill alone changes no input.
  const bool has_other_inputs = is_stress_variation(test_case, run.cell.preset) &&
                                stress_label_of(run.cell.preset) != kNanVariation.label;
  if (model.python && has_other_inputs && reference.cause == FailureCause::rejected_inputs)
    return Verdict{Status::skipped, "the reference does not take this variation: " + reference.reason};
  return std::nullopt;
}

Verdict judge_under_stress(const Plan& plan, const Combination& combination,
                           const std::vector<Outcome>& outcomes, Verdict verdict) {
  const Case& test_case = plan.cases[combination.case_index];
  const bool is_scaled = is_scaled_variation(test_case, combination.cell.preset);
  if (is_scaled) verdict = judge_scaled(plan, combination, outcomes, std::move(verdict));
  const std::optional<Divergence>& first = verdict.first_divergence;
  if (!first || first->not_finite_tap.empty()) return verdict;
  if (is_scaled && first->not_finite_tap != first->tap)
    verdict.reason += fmt::format("; '{}' overflows", first->not_finite_tap);
  if (has_nan_fill(test_case, combination.cell))
    verdict.reason += "; the NaN may be uninitialised memory, which stress.nan_fill fills";
  return verdict;
}

}  // namespace lockstep
