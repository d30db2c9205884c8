// Fits in which the variant holds the reference's values, scaled, shifted or rotated.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "explain/fits.h"

namespace lockstep::explain {
namespace {

using Side = std::span<const double> (GridRow::*)() const;

std::vector<double> mean_row(const ErrorRegion& region, Side side) {
  std::vector<double> mean(region.columns.size());
  for (const GridRow& row : region.rows) {
    const std::span<const double> values = (row.*side)();
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += values[i] / static_cast<double>(region.rows.size());
  }
  return mean;
}

// The fit actual = scale × expected + offset, over the wrong columns.
struct LineFit {
  double scale = 1;
  double offset_size = 0;
  double residual = 0;
};

LineFit fit_line(const ErrorRegion& region, bool has_scale, bool has_offset) {
  const std::vector<double> none(region.columns.size());
  const std::vector<double> mean_actual = has_offset ? mean_row(region, &GridRow::actual) : none;
  const std::vector<double> mean_expected = has_offset ? mean_row(region, &GridRow::expected) : none;
  const auto each_element = [&](const auto& visit) {
    for (const GridRow& row : region.rows) {
      const std::span<const double> actual = row.actual();
      const std::span<const double> expected = row.expected();
      for (size_t i = 0; i < actual.size(); ++i) visit(i, actual[i], expected[i]);
    }
  };
  double products = 0;
  double squares = 0;
  each_element([&](size_t i, double actual, double expected) {
    if (!region.columns[i]) return;
    products += (actual - mean_actual[i]) * (expected - mean_expected[i]);
    squares += std::pow(expected - mean_expected[i], 2);
  });

  LineFit line{has_scale ? products / squares : 1};
  Residual residual;
  Residual offset;
  each_element([&](size_t i, double actual, double expected) {
    residual.add(
        actual, region.columns[i] ? mean_actual[i] + (line.scale * (expected - mean_expected[i])) : expected);
    if (region.columns[i]) offset.add(mean_actual[i], line.scale * mean_expected[i]);
  });
  line.offset_size = offset.value();
  // Scaling up scales the rounding too.
  line.residual = residual.value(has_offset ? std::ranges::count(region.columns, true) : 1) /
                  std::max(1.0, std::fabs(line.scale));
  return line;
}

// Prints enough digits to distinguish `scale` from 1.
std::string factor_text(double scale) {
  const int digits =
      std::clamp(3 - static_cast<int>(std::floor(std::log10(std::fabs(scale - 1) + 1e-12))), 4, 10);
  return fmt::format("{:.{}g}", scale, digits);
}

std::optional<Fit> scaled_by(const DivergedTap& diverged, const LineFit& line, std::string_view suffix) {
  // A scale near zero means that the values are unrelated to the reference.
  if (!(std::fabs(line.scale) > 1e-3)) return std::nullopt;
  const Layout& layout = diverged.run.cell.layout;
  std::vector<std::pair<std::string, int>> counts{{"the rank count", layout.ranks()}};
  for (const NamedAxis& axis : layout.axes())
    counts.emplace_back(fmt::format("the degree of {}", axis.name), axis.degree);
  std::string meaning;
  for (const auto& [name, count] : counts) {
    if (count == 1 || !meaning.empty()) continue;
    if (std::fabs((line.scale / count) - 1) < 2e-3) meaning = ", which is " + name;
    if (std::fabs((line.scale * count) - 1) < 2e-3) meaning = ", which is one over " + name;
  }
  return Fit{"scaled", fmt::format("the reference times {}{}{}", factor_text(line.scale), meaning, suffix),
             line.residual};
}

// A fit in which each slice of a row has its own scale, and optionally its own shift.
struct SliceFit {
  double min_scale = kInfinity;
  double max_scale = -kInfinity;
  double residual = 0;
};

int64_t last_axis_of(const TapGrid& grid) {
  const bool is_last =
      grid.shape.empty() || grid.row_axis == std::ssize(grid.shape) - 1 || is_complex(grid.dtype);
  return is_last ? grid.columns : grid.shape.back();
}

double mean_of(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// Splits the last axis into `parts` slices.
std::optional<SliceFit> fit_slices(const DivergedTap& diverged, const ErrorRegion& region, int64_t parts,
                                   bool has_shift) {
  const int64_t width = last_axis_of(diverged.front());
  const int64_t unknowns = has_shift ? 2 : 1;
  if (width / parts < 2 * unknowns) return std::nullopt;
  SliceFit found;
  Residual residual;
  int64_t fitted = 0;
  for (const GridRow& row : region.rows) {
    for (int64_t n = 0; n < diverged.front().columns / width * parts; ++n, fitted += unknowns) {
      const Range range = split_range(width, parts, n % parts).shifted(n / parts * width);
      const std::span<const double> actual = row.actual().subspan(range.begin, range.size());
      const std::span<const double> expected = row.expected().subspan(range.begin, range.size());
      const double actual_mean = has_shift ? mean_of(actual) : 0;
      const double mean = has_shift ? mean_of(expected) : 0;
      double products = 0;
      double squares = 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        products += (actual[i] - actual_mean) * (expected[i] - mean);
        squares += std::pow(expected[i] - mean, 2);
      }
      const double scale = squares == 0 ? 1 : products / squares;
      for (size_t i = 0; i < actual.size(); ++i)
        residual.add(actual[i], actual_mean + (scale * (expected[i] - mean)));
      found.min_scale = std::min(found.min_scale, scale);
      found.max_scale = std::max(found.max_scale, scale);
    }
  }
  found.residual = residual.value(fitted);
  return found.min_scale > 1e-3 ? std::optional(found) : std::nullopt;
}

// Compares the lengths of channel pairs with the reference's, since a rotation preserves them. Channel i
// pairs with i + `distance`. Only the first `rotary_width` channels of each head are paired.
double pair_residual(const ErrorRegion& region, size_t width, size_t distance, size_t rotary_width,
                     double limit) {
  Residual residual;
  for (const GridRow& row : region.rows) {
    const std::span<const double> actual = row.actual();
    const std::span<const double> expected = row.expected();
    for (size_t i = 0; i < actual.size(); ++i) {
      if (i % width >= rotary_width) {
        residual.add(actual[i], expected[i]);
      } else if (i % width / distance % 2 == 0) {
        residual.add(std::hypot(actual[i], actual[i + distance]),
                     std::hypot(expected[i], expected[i + distance]));
      }
    }
    if (residual.value() > 16 * limit) return kInfinity;
  }
  return residual.value();
}

}  // namespace

bool rows_vary(const ErrorRegion& region) {
  std::set<std::pair<const TapGrid*, int64_t>> distinct;
  const std::vector<double> mean = mean_row(region, &GridRow::expected);
  Residual spread;
  for (const GridRow& row : region.rows) {
    distinct.emplace(row.grid, row.index);
    spread.add(row.expected(), mean);
  }
  return distinct.size() >= 2 && spread.value() > 16 * region.noise;
}

std::optional<Fit> fit_scale(const DivergedTap& diverged, const ErrorRegion& region) {
  if (std::ssize(region.rows) * std::ranges::count(region.columns, true) < 4) return std::nullopt;
  return scaled_by(diverged, fit_line(region, true, false), "");
}

std::optional<Fit> fit_offset(const DivergedTap& diverged, const ErrorRegion& region) {
  if (!rows_vary(region)) return std::nullopt;
  const LineFit line = fit_line(region, false, true);
  return Fit{
      "offset",
      fmt::format("the reference plus the same row at each wrong {}, of size {:.3g}, as a bias would give",
                  row_noun(diverged.front()), line.offset_size),
      line.residual};
}

std::optional<Fit> fit_scale_and_offset(const DivergedTap& diverged, const ErrorRegion& region) {
  if (!rows_vary(region)) return std::nullopt;
  return scaled_by(diverged, fit_line(region, true, true), ", plus a constant row such as a bias");
}

std::optional<Fit> fit_row_scale(const DivergedTap& diverged, const ErrorRegion& region) {
  const std::optional<SliceFit> found = fit_slices(diverged, region, 1, false);
  if (!found) return std::nullopt;
  return Fit{"row_scale",
             fmt::format("each group of {} channels is the reference times its own factor, from {} to {}, as "
                         "with a different epsilon or statistic in a norm",
                         last_axis_of(diverged.front()), factor_text(found->min_scale),
                         factor_text(found->max_scale)),
             found->residual};
}

std::optional<Fit> fit_shard_norm(const DivergedTap& diverged, const ErrorRegion& region) {
  const Layout& layout = diverged.run.cell.layout;
  std::optional<Fit> best;
  std::set<int> part_counts{layout.ranks()};
  for (const NamedAxis& axis : layout.axes()) {
    if (!splits_batch(axis.name)) part_counts.insert(axis.degree);
  }
  for (const int parts : part_counts) {
    for (const bool has_shift : {false, true}) {
      const std::optional<SliceFit> found =
          parts > 1 ? fit_slices(diverged, region, parts, has_shift) : std::nullopt;
      if (!found || (best && found->residual > best->residual / 2)) continue;
      best = {"shard_norm",
              fmt::format("each of {} shards of a {}'s channels is the reference with its own scale{}, as if "
                          "a norm ran over the shard alone",
                          parts, row_noun(diverged.front()), has_shift ? " and shift" : ""),
              found->residual};
    }
  }
  return best;
}

std::optional<Fit> fit_rotation(const DivergedTap& diverged, const ErrorRegion& region) {
  const auto width = static_cast<size_t>(last_axis_of(diverged.front()));
  // Lengths show only half of the error, so this fit needs an error well above the rounding noise.
  if (region.error < 8 * region.noise) return std::nullopt;
  const double limit = residual_limit(region);
  for (size_t distance = 1; 2 * distance <= width; ++distance) {
    const double residual =
        pair_residual(region, width, distance, distance == 1 ? width / 2 * 2 : 2 * distance, limit);
    if (residual > limit) continue;
    const std::string pairs =
        distance == 1 ? "neighbouring channels" : fmt::format("channels {} apart", distance);
    return Fit{"rotated",
               fmt::format("each pair of {} has the reference's length but a different angle, as from a "
                           "rotary embedding with wrong positions",
                           pairs),
               residual};
  }
  return std::nullopt;
}

}  // namespace lockstep::explain
