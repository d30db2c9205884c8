// The part of Comparison that sums up the steps of a loop, and the error of an approximate patch.

#include <cmath>

#include "compare/comparison.h"

namespace lockstep {

bool Comparison::is_timestep(const std::string& tap, int64_t sample) const {
  const std::optional<Array> values = steps_.is_input(tap) ? reference_.tap(sample, tap) : std::nullopt;
  const Summary summary = values ? summarise(*values) : Summary();
  return summary.min == summary.max;
}

std::vector<StepError> Comparison::step_errors() const {
  std::vector<StepError> steps(steps_.step_count());
  for (size_t i = 0; i < steps.size(); ++i) steps[i].step = static_cast<int64_t>(i);
  std::set<size_t> missing;
  for (const auto& [key, row] : rows_) {
    const std::optional<StepPlace> place = steps_.place_of(row.tap);
    if (!place) continue;
    StepError& step = steps.at(place->step);
    const Figures& figures = row.figures;
    if (!row.variant_shape) step.missing_taps += missing.insert(key.first).second ? 1 : 0;
    step.has_diverged |= row.state == TapState::diverged;
    if (row.state == TapState::pass || row.state == TapState::diverged)
      step.noise_ratio = std::fmax(step.noise_ratio, figures.noise_ratio);
    if (!traits_.contains(key) || epsilon_of(traits_.at(key).dtype) == 0) continue;
    if (steps_.is_input(row.tap)) step.input_error = std::fmax(step.input_error, figures.relative_error);
    if (!steps_.is_result(row.tap)) continue;
    step.result_error = std::fmax(step.result_error, figures.relative_error);
    step.noise = std::fmax(step.noise, figures.reference_error);
  }
  return steps;
}

Approximation Comparison::approximation(const ErrorBudget& budget) const {
  Approximation result{.budget = budget, .is_only_rounding = true, .has_only_integers = true};
  for (const auto& [key, row] : rows_) {
    if (row.state != TapState::pass && row.state != TapState::diverged) continue;
    const Figures& figures = row.figures;
    result.relative_error = std::fmax(result.relative_error, figures.relative_error);
    result.cosine = std::fmin(result.cosine, figures.cosine);
    result.psnr = std::fmin(result.psnr, figures.psnr);
    const DType dtype = traits_.at(key).dtype;
    const Tolerance tolerance = tolerance_for(options_.check, options_.dtype, dtype);
    // In half precision, even a patch that takes effect may lose no more than rounding does.
    const bool is_rounding = !is_coarse() && epsilon_of(dtype) > 0 && figures.noise != NoiseMeasure::none &&
                             figures.noise_ratio <= tolerance.factor;
    result.is_only_rounding &= figures.new_not_finite == 0 && (figures.relative_error == 0 || is_rounding);
    result.has_only_integers &= epsilon_of(dtype) == 0;
  }
  return result;
}

void Comparison::describe_step(Divergence& first) const {
  first.step = steps_.place_of(first.tap);
  first.detail = steps_.with_steps(first.detail);
  if (!first.step || !steps_.is_input(first.tap)) return;
  first.detail += first.step->step == 0 ? "; the fault is before the loop, or in how it calls this module"
                                        : "; the fault is between the steps, as in the scheduler or guidance";
  if (jitter_ != nullptr && jitter_->notes().overwrites_steps)
    first.detail += ", unless the variant passes a copy of the loop's state, whose rounding errors then grow";
}

}  // namespace lockstep
