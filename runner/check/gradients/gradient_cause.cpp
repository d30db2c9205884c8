#include "gradients/gradient_cause.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "compare/array_math.h"
#include "compare/candidates.h"
#include "core/format.h"

namespace lockstep {
namespace {

// Returns which further sum or average would make the gradient right, or "".
std::string unreduced_cause(const TapPiece& expected, const JoinedShards& joined,
                            const Comparison& comparison, const Layout& layout) {
  const auto agrees = [&](const ParameterShards::Sum& sum, double factor) {
    return comparison.fit(expected, multiplied(joined.shards.join(sum), joined.scale * factor)).agrees;
  };
  if (phase_of(expected.name) == Phase::update) return "";
  if (!joined.sum.axes.empty() && agrees({}, 1)) {
    return fmt::format(
        "it is too large by the number of ranks: the model sums it over {} itself, so leave that out of "
        "backward.unreduced",
        fmt::join(joined.sum.axes, " and "));
  }
  // A sum is also right if one rank has all of the gradient, and the others have none.
  if (joined.assembly.versions.size() == 1 && !joined.shards.has_copies()) return "";
  if (agrees({joined.sum.axes, false, true}, 1)) return "";
  if (joined.shards.has_copies() && agrees({joined.sum.axes, true}, 1))
    return "it is tied in the reference, but the variant has copies of it whose gradients are not summed";
  for (const std::vector<NamedAxis>& axes : subsets_of(layout.axes())) {
    ParameterShards::Sum sum = joined.sum;
    std::vector<std::string> names;
    double ranks = 1;
    for (const NamedAxis& axis : axes) {
      if (!sum.axes.insert(axis.name).second) continue;
      names.push_back(axis.name);
      ranks *= axis.degree;
    }
    if (names.empty()) continue;
    if (agrees(sum, 1)) return fmt::format("it is not summed over {}", fmt::join(names, " and "));
    if (agrees(sum, 1 / ranks))
      return fmt::format("it is different between replicas, as it is not averaged over {}",
                         fmt::join(names, " and "));
  }
  return "";
}

}  // namespace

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
  const double size = nearest_fraction(figures.variant.mean_abs / figures.reference.mean_abs,
                                       comparison.is_coarse() ? 0.02 : 1e-5);
  const auto agrees = [&](double factor) {
    return comparison.fit(piece, multiplied(assembly, 1 / factor)).agrees;
  };
  if (agrees(-size)) return fmt::format("it is {:.4g} times the reference's", -size);
  if (size == 1 || !agrees(size)) return "";
  const char* how = size > 1 ? "too large" : "too small";
  const double factor = std::max(size, 1 / size);
  for (const std::vector<NamedAxis>& axes : subsets_of(layout.axes())) {
    const double ranks = ranks_along(axes);
    if (std::fabs(ranks - factor) < 1e-9)
      return fmt::format("it is {} by the number of ranks, {}", how, ranks);
  }
  return fmt::format("it is {} by a factor of {:.4g}", how, factor);
}

void add_parameter_cause(const TapPiece& expected, const JoinedShards& joined, const Comparison& comparison,
                         const Layout& layout, JudgedRows& judged) {
  const Assembly& assembly = joined.assembly;
  std::string cause = unreduced_cause(expected, joined, comparison, layout);
  // Any other cause may come from a wrong gradient of a module.
  judged.is_own_fault = !cause.empty();
  if (cause.empty()) cause = scale_cause(expected, assembly, judged, comparison, layout);
  const std::vector<int> absent = joined.shards.ranks_without_values();
  const std::vector<int> zeros = joined.shards.ranks_with_zeros();
  if (joined.pieces.empty()) {
    cause = "it is missing, as the variant has no such parameter";
  } else if (!zeros.empty() && (cause.empty() || is_all_zero(assembly.versions.front().whole))) {
    const bool is_missing = phase_of(expected.name) == Phase::gradient && !absent.empty();
    judged.ranks.front() = is_missing ? absent : zeros;
    cause = fmt::format("it is {} on {}", is_missing ? "missing" : "zero", rank_list(judged.ranks.front()));
  } else if (cause.empty() && assembly.versions.size() > 1) {
    cause = "it is different between replicas";
  }
  add_cause(cause, judged);
}

void add_cause(const std::string& cause, JudgedRows& judged) {
  for (TapRow& row : judged.rows) {
    if (!cause.empty() && row.state == TapState::diverged) row.note = fmt::format("{} ({})", cause, row.note);
  }
}

}  // namespace lockstep
