#include "gradients/gradient_scale.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compare/candidates.h"
#include "compare/real_view.h"
#include "gradients/gradient_cause.h"

namespace lockstep {
namespace {

// Only the first columns of a row are read. Fewer than the minimum are parallel to some row by chance.
constexpr int64_t kMaxColumns = 32;
constexpr int64_t kMinColumns = 4;

double dot(const double* a, const double* b, int64_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

std::vector<double> largest_row(const Array& values, int64_t width, int64_t columns) {
  RealView view(values);
  std::vector<double> largest;
  double most = 0;
  for (int64_t start = 0; start < values.size(); start += width) {
    const double* row = view.as_doubles({start, start + columns});
    if (const double squares = dot(row, row, columns); squares > most) {
      most = squares;
      largest.assign(row, row + columns);
    }
  }
  return largest;
}

// Adds the factor from each row of `reference` that `row` is a positive multiple of. Seen as rows of the
// piece's width, the reference also has the rows of its shards of the channels.
void add_factors(const std::vector<double>& row, const Array& reference, int64_t width, double tolerance,
                 std::vector<double>& factors) {
  const int64_t columns = std::ssize(row);
  const double own = dot(row.data(), row.data(), columns);
  RealView view(reference);
  for (int64_t start = 0; start + width <= reference.size(); start += width) {
    const double* theirs = view.as_doubles({start, start + columns});
    const double product = dot(row.data(), theirs, columns);
    const double squares = dot(theirs, theirs, columns);
    if (product > 0 && product * product >= (1 - (tolerance * tolerance)) * own * squares)
      factors.push_back(product / squares);
  }
}

}  // namespace

std::optional<double> GradientScales::of(const RankPiece& piece, const std::vector<std::string>& calls) {
  const auto& [name, samples, placement, values] = piece.piece;
  const std::pair key(piece.rank, TapKey::parse(name).call);
  const auto known = scales_.find(key);
  const auto latest = known == scales_.end() ? std::nullopt : std::optional(known->second.latest);
  const int64_t width = values.shape().empty() ? 1 : values.shape().back();
  const bool is_settled = known != scales_.end() && layout_.ranks() == 1;
  if (is_settled || width < kMinColumns || calls.empty() || comparison_.options().check.rule == Rule::bitwise)
    return latest;

  const double tolerance = comparison_.is_coarse() ? 0.05 : 1e-4;
  const std::vector<double> row = largest_row(values, width, std::min(width, kMaxColumns));
  // Micro-batches may be shared out otherwise than in the reference, so the row may be in any call.
  std::vector<std::string> searched{std::ranges::count(calls, name) > 0 ? name : calls.front()};
  if (!latest) std::ranges::copy(calls, std::back_inserter(searched));
  std::vector<double> factors;
  for (auto call = searched.begin(); !row.empty() && factors.empty() && call != searched.end(); ++call) {
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      if (const std::optional<Array> reference = reference_.tap(sample, *call))
        add_factors(row, *reference, width, tolerance, factors);
    }
  }
  if (factors.empty()) return latest;
  // The rows of a gradient may all be parallel, as they are before a head with one output.
  const double found = std::ranges::min(
      factors, {}, [&](double factor) { return std::fabs(std::log(factor / latest.value_or(1))); });
  if (known == scales_.end()) {
    const double first = nearest_fraction(found, tolerance / 2);
    return (scales_[key] = {first, first}).latest;
  }
  for (const std::vector<NamedAxis>& axes : subsets_of(layout_.axes())) {
    const double ranks = ranks_along(axes);
    for (const double allowed : {known->second.first * ranks, known->second.first / ranks}) {
      if (std::fabs(found - allowed) <= tolerance * allowed) return known->second.latest = allowed;
    }
  }
  return latest;
}

}  // namespace lockstep
