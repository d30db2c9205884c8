// With both the rows and the columns of a piece unknown, neither can be looked up by the other. So the first
// values of a few probe rows are sought at every position of the reference. That gives their rows, and those
// rows show where each run of columns lies.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "align/row_map.h"

namespace lockstep {
namespace {

constexpr int64_t kProbes = 12;
constexpr size_t kFullScans = 3;
// These two keep the cost linear in the width.
constexpr int64_t kMaxRuns = 512;
constexpr int64_t kLongEnough = 64;
// Values are equal up to this share of their size.
constexpr float kColumnTolerance = 0.04F;

struct Probe {
  std::vector<float> values;
  float mean_size = 0;
  // Its row in the reference, once that is known.
  std::span<const float> expected;

  float error(int64_t column, float other) const {
    return std::fabs(values[column] - other) / (mean_size + std::fabs(values[column]));
  }
  // Zeros are equal to many values, so they show little.
  float weight(int64_t column) const { return std::min(1.0F, std::fabs(values[column]) / mean_size); }
};

// Consecutive columns that match from `offset` on. The score is about the evidence for that, in bits.
struct ColumnRun {
  int64_t offset = 0;
  int64_t length = 0;
  float score = 0;
  int64_t row = 0;
};

class ColumnFinder {
 public:
  ColumnFinder(const RowTables& tables, double weight)
      : weights_(tables.reference.shape()[1], weight),
        reference_(tables.reference, first_indices(std::ssize(weights_)), weights_),
        least_error_(static_cast<float>(tables.epsilon) / 4) {}

  // `pieces` have one width, and hold the same columns.
  Indices find(const std::vector<Array>& pieces) const {
    const int64_t width = pieces.front().shape()[1];
    const std::vector<Probe> probes = with_rows(probes_of(pieces));
    Indices columns(width, kUnmapped);
    int64_t skip = 1;
    for (int64_t start = 0, runs = 0; !probes.empty() && start < width && runs < kMaxRuns; ++runs) {
      const ColumnRun run = best_run(probes, start);
      const bool is_shown = run.length * std::ssize(probes) >= 2;
      for (int64_t i = 0; is_shown && i < run.length; ++i) columns[start + i] = run.offset + i;
      // The run before may have gone on by chance.
      for (int64_t back = 1; is_shown && back <= std::min(start, run.offset); ++back) {
        int64_t& column = columns[start - back];
        const float before = column == kUnmapped ? kColumnTolerance : error(probes, start - back, column);
        if (error(probes, start - back, run.offset - back) >= before) break;
        column = run.offset - back;
      }
      // The next run is extended backwards over what is skipped.
      start += is_shown ? run.length : skip;
      skip = is_shown ? 1 : std::min(2 * skip, 1 + (width / 32));
    }
    return columns;
  }

 private:
  float bits(float error) const { return std::log2(2 * kColumnTolerance / std::max(error, least_error_)); }

  std::vector<Probe> probes_of(const std::vector<Array>& pieces) const {
    int64_t total = 0;
    for (const Array& piece : pieces) total += piece.shape()[0];
    const int64_t width = pieces.front().shape()[1];
    const std::vector<double> weights(width, weights_.front());
    const int64_t step = std::max<int64_t>(1, total / kProbes);
    std::vector<Probe> probes;
    int64_t row = 0;
    for (const Array& piece : pieces) {
      for (; row < piece.shape()[0]; row += step) {
        const FloatRows one(piece.take(0, {{row, row + 1}}), first_indices(width), weights);
        Probe probe{{one.row(0).begin(), one.row(0).end()}};
        for (const float value : probe.values)
          probe.mean_size += std::fabs(value) / static_cast<float>(width);
        if (probe.mean_size > 0) probes.push_back(std::move(probe));
      }
      row -= piece.shape()[0];
    }
    return probes;
  }

  // The best match for the probe's first values, in any row and at any of `offsets`.
  ColumnRun locate(const Probe& probe, Range offsets) const {
    const float margin = kColumnTolerance * (probe.mean_size + std::fabs(probe.values.front()));
    ColumnRun best;
    for (int64_t row = 0; row < reference_.rows(); ++row) {
      const std::span<const float> values = reference_.row(row);
      for (int64_t offset = offsets.begin; offset < offsets.end; ++offset) {
        if (std::fabs(values[offset] - probe.values.front()) > margin) continue;
        ColumnRun run{offset, 0, 0, row};
        const int64_t most = std::min({kLongEnough, std::ssize(probe.values), std::ssize(values) - offset});
        while (run.length < most && probe.error(run.length, values[offset + run.length]) <= kColumnTolerance)
          ++run.length;
        if (static_cast<float>(run.length) * bits(0) <= best.score) continue;
        for (int64_t i = 0; i < run.length; ++i)
          run.score += probe.weight(i) * bits(probe.error(i, values[offset + i]));
        if (run.score > best.score) best = run;
      }
    }
    return best;
  }

  // Keeps the probes that are found in the reference.
  std::vector<Probe> with_rows(const std::vector<Probe>& probes) const {
    constexpr float kCertain = 100;
    std::vector<ColumnRun> best;
    float best_total = 0;
    for (size_t scan = 0; scan < std::min(kFullScans, probes.size()); ++scan) {
      const ColumnRun first = locate(probes[scan * probes.size() / kFullScans], {0, reference_.width()});
      std::vector<ColumnRun> runs;
      float total = 0;
      for (const Probe& probe : probes)
        total += runs.emplace_back(locate(probe, {first.offset, first.offset + 1})).score;
      if (total > best_total) std::tie(best, best_total) = std::pair(runs, total);
      if (first.score > kCertain) break;
    }
    std::vector<Probe> found;
    if (best.empty()) return found;
    const ColumnRun top = std::ranges::max(best, {}, &ColumnRun::score);
    for (size_t i = 0; i < probes.size(); ++i) {
      if (2 * best[i].length > top.length && 4 * best[i].score > top.score)
        found.emplace_back(probes[i]).expected = reference_.row(best[i].row);
    }
    return found;
  }

  static float error(const std::vector<Probe>& probes, int64_t column, int64_t expected) {
    float sum = 0;
    float worst = 0;
    for (const Probe& probe : probes) {
      const float error = probe.error(column, probe.expected[expected]);
      sum += error;
      worst = std::max(worst, error);
    }
    // One probe may be a wrong row.
    const auto count = static_cast<float>(probes.size());
    return count >= 4 ? (sum - worst) / (count - 1) : sum / count;
  }

  ColumnRun best_run(const std::vector<Probe>& probes, int64_t start) const {
    const int64_t left = std::ssize(probes.front().values) - start;
    const auto extend = [&](ColumnRun& run, int64_t most) {
      for (; run.length < std::min({most, left, reference_.width() - run.offset}); ++run.length) {
        const float each = error(probes, start + run.length, run.offset + run.length);
        if (each > kColumnTolerance) break;
        run.score += bits(each);
      }
    };
    ColumnRun best;
    for (int64_t offset = 0; offset < reference_.width(); ++offset) {
      ColumnRun run{offset};
      extend(run, kLongEnough);
      if (run.score > best.score) best = run;
    }
    if (best.length == kLongEnough) extend(best, left);
    return best;
  }

  std::vector<double> weights_;
  FloatRows reference_;
  float least_error_;
};

// Continues the runs into the columns that no piece holds, over columns that match nothing or are held twice.
void fill_missing_columns(std::vector<Indices>& maps, int64_t width) {
  std::vector<int> holders(width);
  for (const Indices& map : std::set(maps.begin(), maps.end())) {
    for (const int64_t column : map) {
      if (column != kUnmapped) ++holders[column];
    }
  }
  const auto continue_run = [&](int64_t neighbour, int64_t step, int64_t& column) {
    const int64_t next = neighbour + step;
    if (neighbour != kUnmapped && Range{0, width}.contains(next) && holders[next] == 0 &&
        (column == kUnmapped || holders[column] > 1))
      column = next;
  };
  int64_t first_missing = 0;
  for (Indices& map : maps) {
    while (first_missing < width && holders[first_missing] > 0) ++first_missing;
    if (std::ranges::count(map, kUnmapped) == std::ssize(map) && first_missing < width)
      map.front() = first_missing;
    for (size_t i = 1; i < map.size(); ++i) continue_run(map[i - 1], 1, map[i]);
    for (size_t i = map.size(); i-- > 1;) continue_run(map[i], -1, map[i - 1]);
  }
}

}  // namespace

std::optional<ColumnMaps> find_columns(const RowTables& tables) {
  const int64_t width = tables.reference.shape()[1];
  const ColumnFinder finder(tables, std::ranges::max(column_weights(tables.reference, first_indices(width))));
  // A rank holds the same columns in all its calls.
  using Holder = std::pair<int, int64_t>;
  std::map<Holder, std::vector<Array>> by_holder;
  const auto holder_of = [](const RowTables::Piece& piece) {
    return Holder{piece.rank, piece.values.shape()[1]};
  };
  for (const RowTables::Piece& piece : tables.pieces) by_holder[holder_of(piece)].push_back(piece.values);

  std::vector<Indices> maps;
  std::map<Holder, size_t> map_of;
  bool is_any_found = false;
  for (const auto& [holder, pieces] : by_holder) {
    map_of[holder] = maps.size();
    const Indices& map = maps.emplace_back(finder.find(pieces));
    is_any_found |= 2 * std::ranges::count(map, kUnmapped) < std::ssize(map);
  }
  if (!is_any_found) return std::nullopt;
  fill_missing_columns(maps, width);
  ColumnMaps columns;
  for (const RowTables::Piece& piece : tables.pieces) columns.push_back(maps[map_of.at(holder_of(piece))]);
  return columns;
}

std::optional<ColumnMaps> contiguous_columns(const RowTables& tables) {
  const int64_t width = tables.reference.shape()[1];
  std::set<int> ranks;
  for (const RowTables::Piece& piece : tables.pieces) ranks.insert(piece.rank);
  ColumnMaps columns;
  for (const auto& [rank, call, values] : tables.pieces) {
    const int64_t own = values.shape()[1];
    if (width % own != 0 || std::ssize(ranks) % (width / own) != 0) return std::nullopt;
    const int64_t shard = std::distance(ranks.begin(), ranks.find(rank)) % (width / own);
    for (int64_t& column : columns.emplace_back(first_indices(own))) column += shard * own;
  }
  return columns;
}

}  // namespace lockstep
