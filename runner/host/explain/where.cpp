#include "explain/where.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/format.h"
#include "core/tap_key.h"
#include "plan/check_case.h"

namespace lockstep::explain {
namespace {

using Flags = std::vector<bool>;
using PieceAxis = Flags TapGrid::RankPiece::*;

AxisErrors with_match(AxisErrors axis, std::string word, std::string remark) {
  axis.lines_up = std::move(word);
  axis.remark = std::move(remark);
  return axis;
}

AxisErrors wrong_samples(const DivergedTap& diverged) {
  const Case& test_case = diverged.run.test_case;
  AxisErrors axis{"sample", test_case.samples, consecutive_ranges(diverged.diverged_samples)};
  const auto are_exactly = [&](const auto& predicate) {
    for (int64_t sample = 0; sample < test_case.samples; ++sample) {
      if (predicate(sample) != std::ranges::binary_search(diverged.diverged_samples, sample)) return false;
    }
    return true;
  };
  const auto has_padding = [&](int64_t sample) {
    return std::ranges::any_of(test_case.presets.at(diverged.run.cell.preset).dims,
                               [&](const Dim& dim) { return dim.length(sample) < dim.size; });
  };
  if (total_size(axis.wrong) == axis.size) return with_match(axis, "all", "all");
  if (are_exactly(has_padding)) return with_match(axis, "padding", "only those with padding");
  if (are_exactly([&](int64_t sample) { return sample % diverged.run.cell.batch > 0; }))
    return with_match(axis, "not_first", "all but the first of each batch");
  return axis;
}

// Returns the ranks whose shards together cover exactly the wrong positions, ignoring padding.
std::vector<int> shards_matching(const TapGrid& grid, PieceAxis side, const Flags& wrong, const Flags& real) {
  std::vector<int> ranks;
  Flags covered(wrong.size());
  for (const TapGrid::RankPiece& piece : grid.pieces) {
    Flags held(wrong.size());
    bool is_inside = true;
    for (size_t i = 0; i < held.size(); ++i) {
      held[i] = (piece.*side)[i] && real[i];
      is_inside = is_inside && (wrong[i] || !held[i]);
    }
    if (!is_inside || ranges_where(held).empty()) continue;
    ranks.push_back(piece.rank);
    for (size_t i = 0; i < held.size(); ++i) covered[i] = covered[i] || held[i];
  }
  return covered == wrong ? ranks : std::vector<int>();
}

AxisErrors with_shards(const AxisErrors& axis, const TapGrid& grid, PieceAxis side, const Flags& wrong,
                       const Flags& real) {
  if (wrong == real)
    return with_match(axis, "all", total_size(axis.wrong) == axis.size ? "all" : "all but padding");
  const std::vector<int> ranks = shards_matching(grid, side, wrong, real);
  return ranks.empty() ? axis : with_match(axis, "shard", "only the shard of " + rank_list(ranks));
}

bool is_at_shard_edge(const TapGrid& grid, int64_t row) {
  const auto is_split_from = [&](int64_t other) {
    const auto splits = [&](const TapGrid::RankPiece& piece) { return piece.rows[row] != piece.rows[other]; };
    return other >= 0 && other < grid.rows && std::ranges::any_of(grid.pieces, splits);
  };
  return is_split_from(row - 1) || is_split_from(row + 1);
}

bool is_beside_padding(const TapGrid& grid, int64_t row) {
  return (row > 0 && !grid.real_rows[row - 1]) || (row + 1 < grid.rows && !grid.real_rows[row + 1]);
}

AxisErrors wrong_rows(const DivergedTap& diverged, const ErrorRegion& region) {
  const TapGrid& grid = *region.rows.front().grid;
  Flags wrong(grid.rows);
  Flags real(grid.rows);
  for (const TapGrid& each : diverged.grids) {
    if (std::ranges::count(region.rows, &each, &GridRow::grid) == 0) continue;
    for (int64_t i = 0; i < grid.rows; ++i) real[i] = real[i] || each.real_rows[i];
  }
  for (const GridRow& row : region.rows) wrong[row.index] = true;
  AxisErrors axis = with_shards({row_noun(grid), grid.rows, ranges_where(wrong)}, grid,
                                &TapGrid::RankPiece::rows, wrong, real);
  if (!axis.lines_up.empty()) return axis;

  const auto all_are = [&](const auto& predicate) {
    return std::ranges::all_of(region.rows,
                               [&](const GridRow& row) { return predicate(*row.grid, row.index); });
  };
  if (axis.wrong == std::vector<Range>{{grid.rows - 1, grid.rows}})
    return with_match(axis, "last", "only the last");
  if (all_are(is_beside_padding)) return with_match(axis, "padding", "each is next to padding");
  for (size_t s = 0; s < grid.segment_starts.size(); ++s) {
    const Range segment{grid.segment_starts[s],
                        s + 1 < grid.segment_starts.size() ? grid.segment_starts[s + 1] : grid.rows};
    Flags inside(grid.rows);
    for (int64_t i = segment.begin; i < segment.end; ++i) inside[i] = real[i];
    if (inside == wrong)
      return with_match(axis, "segment",
                        fmt::format("only segment {} of {}", s + 1, grid.segment_starts.size()));
  }
  // With very short shards every token is at an edge, so a match would mean nothing.
  int64_t edges = 0;
  for (int64_t i = 0; i < grid.rows; ++i) edges += is_at_shard_edge(grid, i) ? 1 : 0;
  if (2 * edges <= grid.rows && all_are(is_at_shard_edge))
    return with_match(axis, "shard_edge", "each is at a shard's edge");
  return axis;
}

// Returns the number of heads in the columns, or 0 if it is unknown.
int64_t heads_of(const DivergedTap& diverged) {
  const TapGrid& grid = diverged.front();
  if (grid.shape.size() == 4 && grid.row_axis == 1 && grid.rows_are_tokens) return grid.shape[2];
  const Case& test_case = diverged.run.test_case;
  if (const TapKey key = TapKey::parse(diverged.tap); key.probe == "in") {
    const std::optional<Array> attended =
        diverged.run.reader.reference(key.with_probe("attended").name(), grid.sample);
    const bool fits = attended && attended->shape().at(2) * attended->shape().at(3) == grid.columns;
    return fits ? attended->shape()[2] : 0;
  }
  if (test_case.model.python || diverged.tap.find("attn") == std::string::npos) return 0;
  const Blueprint blueprint = blueprint_of(test_case, test_case.presets.at(diverged.run.cell.preset));
  const auto linear = blueprint.linears.find(std::string(module_of(diverged.tap)));
  const bool makes_heads = linear != blueprint.linears.end() && linear->second.split == Split::column &&
                           linear->second.segments.empty();
  return makes_heads && grid.columns % blueprint.heads == 0 ? blueprint.heads : 0;
}

AxisErrors wrong_heads(const ErrorRegion& region, int64_t heads) {
  Flags wrong(heads);
  const int64_t width = std::ssize(region.columns) / heads;
  for (int64_t i = 0; i < std::ssize(region.columns); ++i)
    wrong[i / width] = wrong[i / width] || region.columns[i];
  const AxisErrors axis{"head", heads, ranges_where(wrong)};
  return total_size(axis.wrong) == heads ? with_match(axis, "all", "all") : axis;
}

AxisErrors wrong_ranks(const DivergedTap& diverged, const ErrorRegion& region) {
  std::set<int64_t> ranks;
  bool replicas_disagree = false;
  for (const GridRow& row : region.rows) {
    for (const TapGrid::RankPiece& piece : row.grid->pieces) {
      replicas_disagree = replicas_disagree || !piece.replica.empty();
      if (!piece.rows[row.index] ||
          (!piece.replica.empty() && !std::ranges::equal(row.in(piece.replica), row.actual())))
        continue;
      if (!ranks.contains(piece.rank) && region.overlaps(piece)) ranks.insert(piece.rank);
    }
  }
  const AxisErrors axis{"rank", diverged.run.cell.layout.ranks(),
                        consecutive_ranges({ranks.begin(), ranks.end()})};
  if (replicas_disagree) return with_match(axis, "replicas", "the replicas disagree");
  return std::ssize(ranks) == axis.size ? with_match(axis, "all", "all") : axis;
}

}  // namespace

std::vector<AxisErrors> locate_errors(const DivergedTap& diverged) {
  std::vector<AxisErrors> axes;
  if (!diverged.front().is_of_parameter) axes.push_back(wrong_samples(diverged));
  const ErrorRegion region = find_error_region(diverged, diverged.tolerance.rule);
  // The tensors may differ only in dtype or in the sign of a zero.
  if (region.rows.empty()) return axes;
  const TapGrid& grid = *region.rows.front().grid;
  if (grid.row_axis) axes.push_back(wrong_rows(diverged, region));
  if (const int64_t heads = heads_of(diverged); heads > 0) axes.push_back(wrong_heads(region, heads));
  axes.push_back(with_shards({"channel", grid.columns, ranges_where(region.columns)}, grid,
                             &TapGrid::RankPiece::columns, region.columns, grid.real_columns));
  if (!grid.pieces.empty()) axes.push_back(wrong_ranks(diverged, region));
  return axes;
}

}  // namespace lockstep::explain
