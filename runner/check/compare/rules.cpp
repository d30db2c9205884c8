#include "compare/rules.h"

#include <fmt/format.h>

namespace lockstep {

Finding apply_rule(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                   const Tolerance& tolerance, const MeasureOptions& options) {
  Figures figures = measure(reference, variant, oracle, tolerance, options);
  if (tolerance.coarsening > 1) figures.noise_ratio /= tolerance.magnification(figures.reference_error);
  const auto diverged = [&](std::string note) {
    return Finding{TapState::diverged, figures, std::move(note)};
  };
  const auto by_count = [&](const std::string& what) {
    if (figures.mismatched == 0) return Finding{TapState::pass, figures};
    return diverged(fmt::format("{} of {} elements {}", figures.mismatched, figures.elements, what));
  };

  if (figures.new_not_finite > 0) {
    return diverged(fmt::format("{} of {} elements are NaN or infinite on one side only",
                                figures.new_not_finite, figures.elements));
  }
  if (tolerance.rule == Rule::bitwise && variant.dtype() != reference.dtype()) {
    return diverged(fmt::format("it is {} where the reference is {}", name_of(variant.dtype()),
                                name_of(reference.dtype())));
  }
  if (tolerance.rule == Rule::bitwise || epsilon_of(reference.dtype()) == 0) return by_count("differ");
  if (tolerance.rule == Rule::allclose) {
    return by_count(fmt::format("are outside rtol {:g} and atol {:g}", tolerance.rtol, tolerance.atol));
  }

  if (!oracle) return {TapState::inconclusive, figures, "the oracle has no tap of this name and shape"};
  // Both comparisons are written so that a NaN does not pass.
  if (!(figures.reference_error <= tolerance.inconclusive_above)) {
    return {TapState::inconclusive, figures,
            fmt::format("the reference itself is {:.2g}% from the oracle", 100 * figures.reference_error)};
  }
  const double limit = tolerance.limit(figures.elements);
  if (figures.noise_ratio <= limit) return {TapState::pass, figures};
  return diverged(fmt::format("noise ratio {:.3g} is over the limit of {:.3g}", figures.noise_ratio, limit));
}

}  // namespace lockstep
