#include "explain/fits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/format.h"

namespace lockstep::explain {

bool has_enough_values(const ErrorRegion& region, int64_t parameters) {
  constexpr int64_t kMinSpareValues = 8;
  const int64_t values = std::ssize(region.rows) * std::ranges::count(region.columns, true);
  return values - parameters >= std::max(kMinSpareValues, parameters / 2);
}

std::string positions_text(const TapGrid& grid, int axis, const std::vector<Range>& ranges) {
  if (grid.kinds[axis] != AxisKind::unknown) return named_ranges(name_of(grid.kinds[axis]), ranges);
  return fmt::format("{} of axis {}", named_ranges("position", ranges), axis);
}

std::string region_text(const TapGrid& grid, const ErrorRegion& region) {
  std::vector<std::string> parts;
  for (const int axis : grid.long_axes()) {
    const std::vector<Range> wrong = ranges_where(grid.along(axis, region.row_flags(), region.columns));
    if (axis == grid.row_axis || 2 * total_size(wrong) <= grid.shape[axis])
      parts.push_back(positions_text(grid, axis, wrong));
  }
  return parts.empty() ? "most positions" : fmt::format("{}", fmt::join(parts, "; "));
}

std::vector<std::string> similar_taps_before(const DivergedTap& diverged) {
  constexpr size_t kMaxEarlierTaps = 24;
  std::vector<std::string> taps = diverged.taps_before(kMaxEarlierTaps);
  std::erase_if(taps, [&](const std::string& tap) {
    return std::ranges::find(diverged.run.rows, tap, &TapRow::tap)->reference_shape != diverged.front().shape;
  });
  return taps;
}

std::vector<std::vector<double>> rows_in_tap(const DivergedTap& diverged, const ErrorRegion& region,
                                             const std::string& tap) {
  std::vector<std::vector<double>> rows;
  std::optional<TapGrid> other;
  for (const GridRow& row : region.rows) {
    if (!other || other->sample != row.grid->sample) other = diverged.run.reader.grid(tap, row.grid->sample);
    if (!other || other->shape != row.grid->shape || other->row_axis != row.grid->row_axis ||
        other->columns != row.grid->columns)
      return {};
    const std::span<const double> values = row.in(other->reference);
    rows.emplace_back(values.begin(), values.end());
  }
  return rows;
}

}  // namespace lockstep::explain
