#include "compare/rules.h"

#include <fmt/format.h>
#include <algorithm>

#include "compare/operands.h"

namespace lockstep {
namespace {

Finding by_noise_ratio(const Figures& figures, const Tolerance& tolerance) {
  const double limit = tolerance.limit(figures.elements);
  if (figures.noise_ratio <= limit) return {TapState::pass, figures};
  return {TapState::diverged, figures,
          fmt::format("noise ratio {:.3g} is over the limit of {:.3g}", figures.noise_ratio, limit)};
}

}  // namespace

Operands operands_of(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                     std::function<std::optional<Array>()> jittered, Scan scan) {
  const auto values_of = [=, jittered = std::move(jittered)](Operand operand) -> std::optional<Array> {
    if (operand == Operand::none) return std::nullopt;
    if (operand == Operand::reference) return reference;
    return operand == Operand::oracle ? oracle : jittered();
  };
  return {reference.dtype(), variant.dtype(), oracle.has_value(),
          [=](Operand expected, Operand centre, const Tolerance& tolerance, bool with_median) {
            return measure(values_of(expected).value(), variant, values_of(centre), tolerance,
                           {with_median, scan});
          }};
}

Finding apply_rule(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                   const Tolerance& tolerance, const MeasureOptions& options) {
  return apply_rule(operands_of(reference, variant, oracle, {}, options.scan), tolerance,
                    options.with_median);
}

Finding apply_jitter(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                     const Array& jittered, Tolerance tolerance) {
  return apply_jitter(operands_of(reference, variant, oracle, [&] { return jittered; }), tolerance);
}

Finding apply_bounds(const Array& reference, const Array& variant, const Tolerance& tolerance) {
  return apply_bounds(operands_of(reference, variant, std::nullopt, {}), tolerance);
}

Finding apply_rule(const Operands& operands, const Tolerance& tolerance, bool with_median) {
  Figures figures = operands.measure(
      Operand::reference, operands.has_oracle ? Operand::oracle : Operand::none, tolerance, with_median);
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
  if (tolerance.rule == Rule::bitwise && operands.variant != operands.reference) {
    return diverged(fmt::format("it is {} where the reference is {}", name_of(operands.variant),
                                name_of(operands.reference)));
  }
  if (tolerance.rule == Rule::bitwise || epsilon_of(operands.reference) == 0) return by_count("differ");
  if (tolerance.rule == Rule::allclose) {
    return by_count(fmt::format("are outside rtol {:g} and atol {:g}", tolerance.rtol, tolerance.atol));
  }

  if (!operands.has_oracle)
    return {TapState::inconclusive, figures, "the oracle has no tap of this name and shape"};
  // Both comparisons are written so that a NaN does not pass.
  if (!(figures.reference_error <= tolerance.inconclusive_above)) {
    return {TapState::inconclusive, figures,
            fmt::format("the reference itself is {:.2g}% from the oracle", 100 * figures.reference_error)};
  }
  figures.noise = NoiseMeasure::oracle;
  return by_noise_ratio(figures, tolerance);
}

Finding apply_jitter(const Operands& operands, Tolerance tolerance, Operand noisy) {
  Figures figures = operands.measure(Operand::reference, Operand::none, tolerance, true);
  if (figures.new_not_finite > 0)
    return apply_rule({operands.reference, operands.variant, false, operands.measure}, tolerance);
  tolerance.epsilon = tolerance.jitter_epsilon;
  // The same ratio as with an oracle, but the reference is the centre and the jittered run is the noise.
  const auto with_noise = [&](Operand noise) {
    return operands.measure(noise, Operand::reference, tolerance, false);
  };
  const Figures measured = with_noise(noisy);
  figures.noise = NoiseMeasure::jitter;
  figures.reference_error = measured.reference_error;
  figures.noise_ratio = measured.noise_ratio;
  if (tolerance.coarsening > 1) figures.noise_ratio /= tolerance.magnification(figures.reference_error);
  const double limit = tolerance.limit(figures.elements);

  if (!(figures.reference_error <= tolerance.inconclusive_above)) {
    // Beside this much noise even zeros would pass, so only a variant that needs none of it does.
    if (const double ratio = with_noise(Operand::reference).noise_ratio; ratio <= limit) {
      figures.noise_ratio = ratio;
    } else if (!(figures.noise_ratio > limit)) {
      return {TapState::inconclusive, figures,
              fmt::format("jitter moves the reference by {:.2g}%", 100 * figures.reference_error)};
    }
  } else if (figures.noise_ratio > limit && operands.has_oracle) {
    // A variant may avoid the rounding that puts the reference far from the oracle.
    Tolerance around_oracle = tolerance;
    around_oracle.epsilon = std::max(tolerance.epsilon, figures.reference_error);
    const Figures exact = operands.measure(Operand::oracle, Operand::oracle, around_oracle, false);
    if (exact.new_not_finite == 0) figures.noise_ratio = std::min(figures.noise_ratio, exact.noise_ratio);
  }
  return by_noise_ratio(figures, tolerance);
}

Finding apply_bounds(Operands operands, const Tolerance& tolerance) {
  operands.has_oracle = false;
  Finding finding = apply_jitter(operands, tolerance, Operand::reference);
  Figures& figures = finding.figures;
  figures.noise = NoiseMeasure::none;
  const double error = figures.noise_ratio * tolerance.jitter_epsilon / tolerance.chance(figures.elements);
  if (finding.state != TapState::diverged || !(error <= tolerance.inconclusive_above)) return finding;
  return {TapState::inconclusive, figures, "its error may be rounding, but its noise was not measured"};
}

}  // namespace lockstep
