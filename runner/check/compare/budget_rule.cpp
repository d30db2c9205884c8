#include "compare/budget_rule.h"

#include <fmt/format.h>

#include <cmath>

#include "compare/array_math.h"
#include "compare/ties.h"

namespace lockstep {
namespace {

double peak_of(DType dtype, const Summary& values) {
  if (dtype == DType::uint8) return 255;
  if (values.min < -1 || values.max > 1)
    return values.max > values.min ? values.max - values.min : std::abs(values.max);
  return values.min < 0 ? 2 : 1;
}

void add_figures(const Array& reference, const Array& variant, Figures& figures) {
  const Array wide_reference = as_doubles(reference);
  const Array wide_variant = as_doubles(variant);
  const std::span<const double> r = wide_reference.as<const double>();
  const std::span<const double> v = wide_variant.as<const double>();
  double rr = 0;
  double vv = 0;
  double rv = 0;
  double error = 0;
  double count = 0;
  const bool has_labels = are_labels(reference.dtype(), figures.reference);
  for (size_t i = 0; i < r.size(); ++i) {
    // Figures::new_not_finite covers those that only one side has.
    if (!std::isfinite(r[i]) || !std::isfinite(v[i])) continue;
    rr += r[i] * r[i];
    vv += v[i] * v[i];
    rv += r[i] * v[i];
    error += has_labels ? static_cast<double>(r[i] != v[i]) : (r[i] - v[i]) * (r[i] - v[i]);
    ++count;
  }
  if (error == 0) {
    figures.relative_error = 0;
    figures.cosine = 1;
    figures.psnr = HUGE_VAL;
    return;
  }
  figures.relative_error = has_labels ? error / count : std::sqrt(error / rr);
  figures.cosine = has_labels ? 1 - (error / count) : rv / (std::sqrt(rr) * std::sqrt(vv));
  const double peak = has_labels ? 1 : peak_of(reference.dtype(), figures.reference);
  figures.psnr = 10 * std::log10(peak * peak * count / error);
}

}  // namespace

Finding apply_budget(const Array& reference, const Array& variant, Figures figures,
                     const ErrorBudget& budget) {
  add_figures(reference, variant, figures);
  std::string note;
  // Each comparison is written so that a NaN does not pass.
  if (figures.new_not_finite > 0) {
    note = fmt::format("{} of {} elements are NaN or infinite on one side only", figures.new_not_finite,
                       figures.elements);
  } else if (budget.relative_error && !(figures.relative_error <= *budget.relative_error)) {
    note = fmt::format("its relative error is over the budget of {:g}", *budget.relative_error);
  } else if (budget.cosine && !(figures.cosine >= *budget.cosine)) {
    note = fmt::format("its cosine of {:.6g} is under the budget of {:g}", figures.cosine, *budget.cosine);
  } else if (budget.psnr && !(figures.psnr >= *budget.psnr)) {
    note = fmt::format("its PSNR of {:.3g} dB is under the budget of {:g} dB", figures.psnr, *budget.psnr);
  }
  return {note.empty() ? TapState::pass : TapState::diverged, figures, note};
}

}  // namespace lockstep
