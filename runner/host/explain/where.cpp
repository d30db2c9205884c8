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
// The positions of one axis that each rank holds.
using Shards = std::map<int, Flags>;

Flags both(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] && b[i];
  return a;
}

Flags either(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

AxisErrors with_match(AxisErrors axis, std::string word, std::string remark) {
  axis.lines_up = std::move(word);
  axis.remark = std::move(remark);
  return axis;
}

AxisErrors wrong_samples(const DivergedTap& diverged) {
  const Case& test_case = diverged.run.test_case;
  AxisErrors axis{"samples", test_case.samples, consecutive_ranges(diverged.diverged_samples)};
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
std::vector<int> shards_matching(const Shards& shards, const Flags& wrong, const Flags& real) {
  std::vector<int> ranks;
  Flags covered(wrong.size());
  for (const auto& [rank, shard] : shards) {
    const Flags held = both(shard, real);
    if (both(held, wrong) != held || ranges_where(held).empty()) continue;
    ranks.push_back(rank);
    covered = either(covered, held);
  }
  return covered == wrong ? ranks : std::vector<int>();
}

AxisErrors with_shards(const AxisErrors& axis, const Shards& shards, const Flags& wrong, const Flags& real) {
  if (wrong == real)
    return with_match(axis, "all", total_size(axis.wrong) == axis.size ? "all" : "all but padding");
  const std::vector<int> ranks = shards_matching(shards, wrong, real);
  return ranks.empty() ? axis : with_match(axis, "shard", "only the shard of " + rank_list(ranks));
}

// Flags the positions that have a neighbour on the other side of a boundary of `flags`.
Flags at_boundary(const Flags& flags) {
  Flags found(flags.size());
  for (size_t i = 1; i < flags.size(); ++i) {
    if (flags[i] != flags[i - 1]) found[i] = found[i - 1] = true;
  }
  return found;
}

AxisErrors with_segment(const AxisErrors& axis, const std::vector<int64_t>& starts, const Flags& wrong,
                        const Flags& real) {
  for (size_t s = 0; s < starts.size(); ++s) {
    Flags inside(wrong.size());
    std::fill(inside.begin() + starts[s],
              s + 1 < starts.size() ? inside.begin() + starts[s + 1] : inside.end(), true);
    if (both(inside, real) == wrong)
      return with_match(axis, "segment", fmt::format("only segment {} of {}", s + 1, starts.size()));
  }
  return axis;
}

AxisErrors wrong_positions(const ErrorRegion& region, int index) {
  const TapGrid& grid = *region.rows.front().grid;
  const int64_t size = grid.shape[index];
  std::map<const TapGrid*, Flags> wrong_rows;
  for (const GridRow& row : region.rows)
    wrong_rows.try_emplace(row.grid, grid.rows).first->second[row.index] = true;
  Flags wrong(size);
  Flags real(size);
  bool is_beside_padding = true;
  // Each sample has its own padding.
  for (const auto& [sample, rows] : wrong_rows) {
    const Flags own_real = sample->real_along(index);
    const Flags own_wrong = both(sample->along(index, rows, region.columns), own_real);
    is_beside_padding = is_beside_padding && both(own_wrong, at_boundary(own_real)) == own_wrong;
    wrong = either(wrong, own_wrong);
    real = either(real, own_real);
  }
  Shards shards;
  Flags edges(size);
  for (const TapGrid::RankPiece& piece : grid.pieces) {
    shards[piece.rank] = grid.held_along(index, piece);
    edges = either(edges, at_boundary(shards[piece.rank]));
  }

  AxisErrors axis =
      with_shards({grid.axis_label(index), size, ranges_where(wrong), "", "", index, grid.kinds[index]},
                  shards, wrong, real);
  if (!axis.lines_up.empty() || axis.wrong.empty()) return axis;
  if (axis.wrong == std::vector<Range>{{size - 1, size}}) return with_match(axis, "last", "only the last");
  if (is_beside_padding) return with_match(axis, "padding", "each is next to padding");
  if (index == grid.row_axis) axis = with_segment(axis, grid.segment_starts, wrong, real);
  // With very short shards every position is at an edge, so a match would mean nothing.
  if (axis.lines_up.empty() && 2 * total_size(ranges_where(edges)) <= size && both(wrong, edges) == wrong)
    return with_match(axis, "shard_edge", "each is at a shard's edge");
  return axis;
}

AxisErrors wrong_columns(const ErrorRegion& region) {
  const TapGrid& grid = *region.rows.front().grid;
  Shards shards;
  for (const TapGrid::RankPiece& piece : grid.pieces) shards[piece.rank] = piece.columns;
  return with_shards({"channels", grid.columns, ranges_where(region.columns)}, shards, region.columns,
                     grid.real_columns);
}

// Returns true if the grid's rows and columns can be read as tokens and channels. That is the convention for
// a tensor of up to three axes, but an image or a video has no such reading.
bool reads_as_tokens_by_channels(const DivergedTap& diverged) {
  const TapGrid& grid = diverged.front();
  if (grid.rows_are_tokens) return true;
  if (!grid.padded_axes.empty()) return grid.padded_axes.size() == 1 && grid.shape.size() <= 4;
  if (grid.is_of_parameter || !grid.row_axis) return grid.shape.size() <= 2 || !grid.row_axis;
  // If only the last axis has the size of one of the case's dims, the tokens probably come last.
  const auto is_dim = [&](int64_t size) {
    return std::ranges::count(diverged.run.test_case.presets.at(diverged.run.cell.preset).dims, size,
                              &Dim::size) > 0;
  };
  return grid.shape.size() <= 3 && element_count(grid.shape) == grid.rows * grid.shape.back() &&
         (is_dim(grid.rows) || !is_dim(grid.shape.back()));
}

// Returns the number of heads in the columns, or 0 if it is unknown.
int64_t heads_of(const DivergedTap& diverged) {
  const TapGrid& grid = diverged.front();
  if (grid.shape.size() == 4 && grid.padded_axes == std::vector{1}) return grid.shape[2];
  const Case& test_case = diverged.run.test_case;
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
  const AxisErrors axis{"heads", heads, ranges_where(wrong)};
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
  const AxisErrors axis{"ranks", diverged.run.cell.layout.ranks(),
                        consecutive_ranges({ranks.begin(), ranks.end()})};
  if (replicas_disagree) return with_match(axis, "replicas", "the replicas disagree");
  return std::ssize(ranks) == axis.size ? with_match(axis, "all", "all") : axis;
}

}  // namespace

ErrorLocation locate_errors(const DivergedTap& diverged) {
  ErrorLocation found;
  const auto add = [&](const AxisErrors& axis) { found.axes.push_back(found.by_name[axis.label] = axis); };
  if (!diverged.front().is_of_parameter) add(wrong_samples(diverged));
  const ErrorRegion region = find_error_region(diverged, diverged.tolerance.rule);
  // The tensors may differ only in dtype or in the sign of a zero.
  if (region.rows.empty()) return found;
  const TapGrid& grid = *region.rows.front().grid;
  const bool is_table = reads_as_tokens_by_channels(diverged);
  if (grid.row_axis)
    found.by_name[is_table && !grid.is_of_parameter ? "tokens" : "rows"] =
        wrong_positions(region, *grid.row_axis);
  const int64_t heads = is_table ? heads_of(diverged) : 0;
  if (heads > 0) found.by_name["heads"] = wrong_heads(region, heads);
  if (is_table && !is_complex(grid.dtype)) found.by_name["channels"] = wrong_columns(region);

  for (const int axis : grid.long_axes()) {
    const bool has_merged_heads = grid.kinds[axis] == AxisKind::channel && grid.shape[axis] == grid.columns;
    if (heads > 1 && has_merged_heads) found.axes.push_back(found.by_name["heads"]);
    found.axes.push_back(wrong_positions(region, axis));
  }
  if (!grid.pieces.empty()) add(wrong_ranks(diverged, region));
  return found;
}

}  // namespace lockstep::explain
