#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "explain/fits.h"

namespace lockstep::explain {
namespace {

using Side = std::span<const double> (Row::*)() const;

std::vector<double> mean_row(const Damage& damage, Side side) {
  std::vector<double> mean(damage.columns.size());
  for (const Row& row : damage.rows) {
    const std::span<const double> values = (row.*side)();
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += values[i] / static_cast<double>(damage.rows.size());
  }
  return mean;
}

// In the wrong columns: got = scale × expected + offset.
struct Line {
  double scale = 1;
  double offset_size = 0;
  double residual = 0;
};

Line fit_line(const Damage& damage, bool has_scale, bool has_offset) {
  const std::vector<double> none(damage.columns.size());
  const std::vector<double> mean_got = has_offset ? mean_row(damage, &Row::got) : none;
  const std::vector<double> mean_expected = has_offset ? mean_row(damage, &Row::expected) : none;
  const auto each_element = [&](const auto& visit) {
    for (const Row& row : damage.rows) {
      const std::span<const double> got = row.got();
      const std::span<const double> expected = row.expected();
      for (size_t i = 0; i < got.size(); ++i) visit(i, got[i], expected[i]);
    }
  };
  double products = 0;
  double squares = 0;
  each_element([&](size_t i, double got, double expected) {
    if (!damage.columns[i]) return;
    products += (got - mean_got[i]) * (expected - mean_expected[i]);
    squares += std::pow(expected - mean_expected[i], 2);
  });

  Line line{has_scale ? products / squares : 1};
  Residual residual;
  Residual offset;
  each_element([&](size_t i, double got, double expected) {
    residual.add(got,
                 damage.columns[i] ? mean_got[i] + (line.scale * (expected - mean_expected[i])) : expected);
    if (damage.columns[i]) offset.add(mean_got[i], line.scale * mean_expected[i]);
  });
  line.offset_size = offset.value();
  // Scaling up scales the rounding too.
  line.residual = residual.value(has_offset ? std::ranges::count(damage.columns, true) : 1) /
                  std::max(1.0, std::fabs(line.scale));
  return line;
}

// With enough digits to tell it from 1.
std::string factor_text(double scale) {
  const int digits =
      std::clamp(3 - static_cast<int>(std::floor(std::log10(std::fabs(scale - 1) + 1e-12))), 4, 10);
  return fmt::format("{:.{}g}", scale, digits);
}

std::optional<Fit> scaled_by(const DivergedTap& scene, const Line& line, std::string_view also) {
  // Next to nothing of the reference is left, which is no scaling.
  if (!(std::fabs(line.scale) > 1e-3)) return std::nullopt;
  const Layout& layout = scene.run.cell.layout;
  std::vector<std::pair<std::string, int>> counts{{"the rank count", layout.ranks()}};
  for (const NamedAxis& axis : layout.axes())
    counts.emplace_back(fmt::format("the degree of {}", axis.name), axis.degree);
  std::string meaning;
  for (const auto& [name, count] : counts) {
    if (count == 1 || !meaning.empty()) continue;
    if (std::fabs((line.scale / count) - 1) < 2e-3) meaning = ", which is " + name;
    if (std::fabs((line.scale * count) - 1) < 2e-3) meaning = ", which is one over " + name;
  }
  return Fit{"scaled", fmt::format("the reference times {}{}{}", factor_text(line.scale), meaning, also),
             line.residual};
}

// Each stretch of a row has a scale of its own, and perhaps a shift.
struct Stretches {
  double least = kBoundless;
  double most = -kBoundless;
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

// The last axis is cut into `parts`.
std::optional<Stretches> fit_stretches(const DivergedTap& scene, const Damage& damage, int64_t parts,
                                       bool has_shift) {
  const int64_t width = last_axis_of(scene.front());
  const int64_t unknowns = has_shift ? 2 : 1;
  if (width / parts < 2 * unknowns) return std::nullopt;
  Stretches found;
  Residual residual;
  int64_t fitted = 0;
  for (const Row& row : damage.rows) {
    for (int64_t n = 0; n < scene.front().columns / width * parts; ++n, fitted += unknowns) {
      const Range range = split_range(width, parts, n % parts).shifted(n / parts * width);
      const std::span<const double> got = row.got().subspan(range.begin, range.size());
      const std::span<const double> expected = row.expected().subspan(range.begin, range.size());
      const double got_mean = has_shift ? mean_of(got) : 0;
      const double mean = has_shift ? mean_of(expected) : 0;
      double products = 0;
      double squares = 0;
      for (size_t i = 0; i < got.size(); ++i) {
        products += (got[i] - got_mean) * (expected[i] - mean);
        squares += std::pow(expected[i] - mean, 2);
      }
      const double scale = squares == 0 ? 1 : products / squares;
      for (size_t i = 0; i < got.size(); ++i) residual.add(got[i], got_mean + (scale * (expected[i] - mean)));
      found.least = std::min(found.least, scale);
      found.most = std::max(found.most, scale);
    }
  }
  found.residual = residual.value(fitted);
  return found.least > 1e-3 ? std::optional(found) : std::nullopt;
}

// How far the lengths of pairs of channels are from the reference's. Channel i's partner is `apart` further
// on, and those from `turned` on in each head have none.
double pair_residual(const Damage& damage, size_t width, size_t apart, size_t turned, double limit) {
  Residual residual;
  for (const Row& row : damage.rows) {
    const std::span<const double> got = row.got();
    const std::span<const double> expected = row.expected();
    for (size_t i = 0; i < got.size(); ++i) {
      if (i % width >= turned) {
        residual.add(got[i], expected[i]);
      } else if (i % width / apart % 2 == 0) {
        residual.add(std::hypot(got[i], got[i + apart]), std::hypot(expected[i], expected[i + apart]));
      }
    }
    if (residual.value() > 16 * limit) return kBoundless;
  }
  return residual.value();
}

}  // namespace

bool rows_vary(const Damage& damage) {
  std::set<std::pair<const TapGrid*, int64_t>> distinct;
  const std::vector<double> mean = mean_row(damage, &Row::expected);
  Residual spread;
  for (const Row& row : damage.rows) {
    distinct.emplace(row.grid, row.index);
    spread.add(row.expected(), mean);
  }
  return distinct.size() >= 2 && spread.value() > 16 * damage.noise;
}

std::optional<Fit> fit_scale(const DivergedTap& scene, const Damage& damage) {
  if (std::ssize(damage.rows) * std::ranges::count(damage.columns, true) < 4) return std::nullopt;
  return scaled_by(scene, fit_line(damage, true, false), "");
}

std::optional<Fit> fit_offset(const DivergedTap& scene, const Damage& damage) {
  if (!rows_vary(damage)) return std::nullopt;
  const Line line = fit_line(damage, false, true);
  return Fit{
      "offset",
      fmt::format("the reference plus the same row at each wrong {}, of size {:.3g}, as a bias would give",
                  row_noun(scene.front()), line.offset_size),
      line.residual};
}

std::optional<Fit> fit_scale_and_offset(const DivergedTap& scene, const Damage& damage) {
  if (!rows_vary(damage)) return std::nullopt;
  return scaled_by(scene, fit_line(damage, true, true), ", plus a constant row such as a bias");
}

std::optional<Fit> fit_row_scale(const DivergedTap& scene, const Damage& damage) {
  const std::optional<Stretches> found = fit_stretches(scene, damage, 1, false);
  if (!found) return std::nullopt;
  return Fit{"row_scale",
             fmt::format("each run of {} channels is the reference's times a factor of its own, from {} to "
                         "{}, as with another epsilon or statistic in a norm",
                         last_axis_of(scene.front()), factor_text(found->least), factor_text(found->most)),
             found->residual};
}

std::optional<Fit> fit_shard_norm(const DivergedTap& scene, const Damage& damage) {
  const Layout& layout = scene.run.cell.layout;
  std::optional<Fit> best;
  std::set<int> part_counts{layout.ranks()};
  for (const NamedAxis& axis : layout.axes()) {
    if (axis.name != "dp") part_counts.insert(axis.degree);
  }
  for (const int parts : part_counts) {
    for (const bool has_shift : {false, true}) {
      const std::optional<Stretches> found =
          parts > 1 ? fit_stretches(scene, damage, parts, has_shift) : std::nullopt;
      if (!found || (best && found->residual > best->residual / 2)) continue;
      best = {"shard_norm",
              fmt::format("each of {} shards of a {}'s channels is the reference's with a scale{} of its "
                          "own, as from a norm over the shard alone",
                          parts, row_noun(scene.front()), has_shift ? " and a shift" : ""),
              found->residual};
    }
  }
  return best;
}

std::optional<Fit> fit_rotation(const DivergedTap& scene, const Damage& damage) {
  const auto width = static_cast<size_t>(last_axis_of(scene.front()));
  // Half of a pair's error is along it, so this test can only tell errors that are well over the rounding.
  if (damage.error < 8 * damage.noise) return std::nullopt;
  const double limit = residual_limit(damage);
  for (size_t apart = 1; 2 * apart <= width; ++apart) {
    const double residual =
        pair_residual(damage, width, apart, apart == 1 ? width / 2 * 2 : 2 * apart, limit);
    if (residual > limit) continue;
    const std::string pairs = apart == 1 ? "neighbouring channels" : fmt::format("channels {} apart", apart);
    return Fit{"rotated",
               fmt::format("each pair of {} has the reference's length and another angle, as from a rotary "
                           "embedding at other positions",
                           pairs),
               residual};
  }
  return std::nullopt;
}

}  // namespace lockstep::explain
