#include "gradients/gradient_cause.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compare/array_math.h"
#include "compare/candidates.h"

namespace lockstep {

double nearest_fraction(double factor, double tolerance) {
  constexpr int kLargestDenominator = 4;
  if (std::fabs(factor) < 1 && factor != 0) return 1 / nearest_fraction(1 / factor, tolerance);
  for (int denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double fraction = std::round(factor * denominator) / denominator;
    if (std::fabs(fraction - factor) <= tolerance * std::fabs(factor)) return fraction;
  }
  return factor;
}

Assembly multiplied(Assembly assembly, double factor) {
  for (Version& version : assembly.versions) version.whole = multiplied(version.whole, factor);
  return assembly;
}

std::string scale_cause(const TapPiece& piece, const Assembly& assembly, const JudgedRows& judged,
                        const Comparison& comparison, const Layout& layout) {
  const auto row = std::ranges::find(judged.rows, TapState::diverged, &TapRow::state);
  if (row == judged.rows.end()) return "";
  const Figures& figures = row->figures;
  if (std::ranges::all_of(assembly.versions, is_all_zero, &Version::whole)) return "it is zero";
  // Any number is a multiple of another.
  if (figures.elements < 2 || !(figures.reference.mean_abs > 0) || !(figures.variant.mean_abs > 0)) return "";
  const Comparison::Options& options = comparison.options();
  const bool is_coarse = is_half(options.variant_dtype.value_or(options.dtype)) || is_half(options.dtype);
  const double size =
      nearest_fraction(figures.variant.mean_abs / figures.reference.mean_abs, is_coarse ? 0.02 : 1e-5);
  const auto agrees = [&](double factor) {
    return comparison.fit(piece, multiplied(assembly, 1 / factor)).agrees;
  };
  if (agrees(-size)) return fmt::format("it is {:.4g} times the reference's", -size);
  if (size == 1 || !agrees(size)) return "";
  const char* how = size > 1 ? "too large" : "too small";
  const double factor = std::max(size, 1 / size);
  for (const std::vector<NamedAxis>& axes : subsets_of(layout.axes())) {
    double ranks = 1;
    for (const NamedAxis& axis : axes) ranks *= axis.degree;
    if (std::fabs(ranks - factor) < 1e-9)
      return fmt::format("it is {} by the number of ranks, {}", how, ranks);
  }
  return fmt::format("it is {} by a factor of {:.4g}", how, factor);
}

void add_cause(const std::string& cause, JudgedRows& judged) {
  for (TapRow& row : judged.rows) {
    if (!cause.empty() && row.state == TapState::diverged) row.note = fmt::format("{} ({})", cause, row.note);
  }
}

}  // namespace lockstep
