// Fits in which the variant holds the reference's values, scaled, shifted or rotated.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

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
    if (std::fabs((line.scale / count) - 1) < 2e-3) meaning = ", which equals " + name;
    if (std::fabs((line.scale * count) - 1) < 2e-3) meaning = ", which equals one over " + name;
  }
  return Fit{"scaled", fmt::format("the reference times {}{}{}", factor_text(line.scale), meaning, suffix),
             line.residual};
}

// A fit in which each slice of a row has its own scale, and optionally has its mean removed.
struct SliceFit {
  double min_scale = kInfinity;
  double max_scale = -kInfinity;
  double residual = 0;
  // True if the scales are those of a norm over each slice alone. The slices' mean squares average to the
  // whole row's, so 1 / scale² + mean² averages to 1.
  bool is_norm = false;
};

int64_t last_axis_of(const TapGrid& grid) {
  const bool is_last =
      grid.shape.empty() || grid.row_axis == std::ssize(grid.shape) - 1 || is_complex(grid.dtype);
  return is_last ? grid.columns : grid.shape.back();
}

std::string last_axis_text(const TapGrid& grid) {
  const auto last = static_cast<int>(grid.shape.size()) - 1;
  const bool is_one_axis = last >= 0 && grid.row_axis != last && !is_complex(grid.dtype);
  return is_one_axis ? grid.axis_label(last) : "its other axes";
}

double mean_of(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// Splits the last axis into `parts` slices.
std::optional<SliceFit> fit_slices(const DivergedTap& diverged, const ErrorRegion& region, int64_t parts,
                                   bool is_centred) {
  const int64_t width = last_axis_of(diverged.front());
  if (width / parts < 4) return std::nullopt;
  SliceFit found;
  Residual residual;
  Residual of_slices;
  Residual of_rows;
  int64_t fitted = 0;
  int64_t parameters = 0;
  for (const GridRow& row : region.rows) {
    double row_share = 0;
    for (int64_t n = 0; n < diverged.front().columns / width * parts; ++n, ++fitted) {
      const Range range = split_range(width, parts, n % parts).shifted(n / parts * width);
      const std::span<const double> actual = row.actual().subspan(range.begin, range.size());
      const std::span<const double> expected = row.expected().subspan(range.begin, range.size());
      const auto columns = region.columns.begin();
      parameters += std::count(columns + range.begin, columns + range.end, true) > 0 ? 1 : 0;
      const double mean = is_centred ? mean_of(expected) : 0;
      double products = 0;
      double squares = 0;
      for (size_t i = 0; i < actual.size(); ++i) {
        products += actual[i] * (expected[i] - mean);
        squares += std::pow(expected[i] - mean, 2);
      }
      const double scale = squares == 0 ? 1 : products / squares;
      for (size_t i = 0; i < actual.size(); ++i) residual.add(actual[i], scale * (expected[i] - mean));
      found.min_scale = std::min(found.min_scale, scale);
      found.max_scale = std::max(found.max_scale, scale);
      const double share = (1 / (scale * scale)) + (mean * mean);
      of_slices.add(share, 1);
      row_share += share * static_cast<double>(range.size()) / static_cast<double>(width);
      if ((n + 1) % parts == 0) of_rows.add(std::exchange(row_share, 0), 1);
    }
  }
  found.residual = residual.value(fitted);
  found.is_norm = of_rows.value() < of_slices.value() / 10;
  return found.min_scale > 1e-3 && has_enough_values(region, parameters) ? std::optional(found)
                                                                         : std::nullopt;
}

// A fit in which pairs of channels keep their lengths. Channel i pairs with i + `distance`, and only the
// first `rotary_width` channels of each head are paired.
std::optional<double> fit_pairs(const ErrorRegion& region, size_t width, size_t distance,
                                size_t rotary_width) {
  const double limit = residual_limit(region);
  Residual residual;
  Residual of_signs;
  Residual of_lengths;
  std::optional<double> first_length;
  int64_t angles = 0;
  for (const GridRow& row : region.rows) {
    const std::span<const double> actual = row.actual();
    const std::span<const double> expected = row.expected();
    for (size_t i = 0; i < actual.size(); ++i) {
      of_signs.add(std::fabs(actual[i]), std::fabs(expected[i]));
      if (i % width >= rotary_width) {
        residual.add(actual[i], expected[i]);
      } else if (i % width / distance % 2 == 0) {
        const double length = std::hypot(expected[i], expected[i + distance]);
        residual.add(std::hypot(actual[i], actual[i + distance]), length);
        if (!first_length) first_length = length;
        of_lengths.add(length, *first_length);
        angles += region.columns[i] || region.columns[i + distance] ? 1 : 0;
      }
    }
    if (residual.value() > 16 * limit) return std::nullopt;
  }
  // Flipped signs keep the lengths too, and a table of sines and cosines has length 1 whatever is wrong.
  const bool is_distinct = of_signs.value() > 2 * limit && of_lengths.value() > 2 * limit;
  if (residual.value() > limit || !is_distinct || !has_enough_values(region, angles)) return std::nullopt;
  return residual.value();
}

// True if a constant and a factor can be told apart, when the reference's wrong values are spread this far
// around `centres`: an error of one kind would leave too large a residual under the other.
bool varies_around(const ErrorRegion& region, const std::vector<double>& centres) {
  Residual spread;
  Residual size;
  for (const GridRow& row : region.rows) {
    for (size_t i = 0; i < centres.size(); ++i) {
      if (!region.columns[i]) continue;
      spread.add(row.expected()[i], centres[i]);
      size.add(row.expected()[i], 0);
    }
  }
  return spread.value() > 16 * region.noise &&
         region.error * spread.value() > 2 * residual_limit(region) * size.value();
}

}  // namespace

bool rows_vary(const ErrorRegion& region) {
  return has_enough_values(region, std::ranges::count(region.columns, true)) &&
         varies_around(region, mean_row(region, &GridRow::expected));
}

std::optional<Fit> fit_scale(const DivergedTap& diverged, const ErrorRegion& region) {
  std::vector<double> mean = mean_row(region, &GridRow::expected);
  std::vector<double> wrong;
  for (size_t i = 0; i < mean.size(); ++i) {
    if (region.columns[i]) wrong.push_back(mean[i]);
  }
  std::ranges::fill(mean, mean_of(wrong));
  if (!varies_around(region, mean)) return std::nullopt;
  return scaled_by(diverged, fit_line(region, true, false), "");
}

std::optional<Fit> fit_offset(const DivergedTap& diverged, const ErrorRegion& region) {
  if (!rows_vary(region)) return std::nullopt;
  const LineFit line = fit_line(region, false, true);
  return Fit{"offset",
             fmt::format("the reference plus one vector of size {:.3g}, at {}", line.offset_size,
                         region_text(diverged.front(), region)),
             line.residual};
}

std::optional<Fit> fit_scale_and_offset(const DivergedTap& diverged, const ErrorRegion& region) {
  if (!rows_vary(region)) return std::nullopt;
  return scaled_by(diverged, fit_line(region, true, true), ", plus a constant row");
}

std::optional<Fit> fit_row_scale(const DivergedTap& diverged, const ErrorRegion& region) {
  const std::optional<SliceFit> found = fit_slices(diverged, region, 1, false);
  if (!found) return std::nullopt;
  return Fit{"row_scale",
             fmt::format("each vector along {} is the reference's times its own factor, from {} to {}",
                         last_axis_text(diverged.front()), factor_text(found->min_scale),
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
    for (const bool is_centred : {false, true}) {
      const std::optional<SliceFit> found =
          parts > 1 ? fit_slices(diverged, region, parts, is_centred) : std::nullopt;
      if (!found || !found->is_norm || (best && found->residual > best->residual / 2)) continue;
      best = {"shard_norm",
              fmt::format("each of {} parts along {} is normalised by its own {}", parts,
                          last_axis_text(diverged.front()), is_centred ? "mean and variance" : "mean square"),
              found->residual};
    }
  }
  return best;
}

std::optional<Fit> fit_rotation(const DivergedTap& diverged, const ErrorRegion& region) {
  const auto width = static_cast<size_t>(last_axis_of(diverged.front()));
  // Lengths show only half of the error, so this fit needs an error well above the rounding noise.
  if (region.error < 8 * region.noise) return std::nullopt;
  for (size_t distance = 1; 2 * distance <= width; ++distance) {
    const std::optional<double> residual =
        fit_pairs(region, width, distance, distance == 1 ? width / 2 * 2 : 2 * distance);
    if (!residual) continue;
    return Fit{
        "rotated",
        fmt::format("each pair of values {} apart along {} has the reference's length but another angle",
                    distance, last_axis_text(diverged.front())),
        *residual};
  }
  return std::nullopt;
}

}  // namespace lockstep::explain
