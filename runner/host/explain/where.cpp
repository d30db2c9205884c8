#include "explain/where.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cases/tap_name.h"
#include "core/format.h"
#include "explain/range_text.h"
#include "plan/check_case.h"

namespace lockstep::explain {
namespace {

using Flags = std::vector<bool>;
using PartSide = Flags TapGrid::Part::*;

Extent lined_up(Extent extent, std::string word, std::string remark) {
  extent.lines_up = std::move(word);
  extent.remark = std::move(remark);
  return extent;
}

Extent wrong_samples(const DivergedTap& scene) {
  const Case& test_case = scene.run.test_case;
  Extent extent{"sample", test_case.samples, as_ranges(scene.diverged_samples)};
  const auto are_just = [&](const auto& holds) {
    for (int64_t sample = 0; sample < test_case.samples; ++sample) {
      if (holds(sample) != std::ranges::binary_search(scene.diverged_samples, sample)) return false;
    }
    return true;
  };
  const auto has_padding = [&](int64_t sample) {
    return std::ranges::any_of(test_case.presets.at(scene.run.cell.preset).dims,
                               [&](const Dim& dim) { return dim.length(sample) < dim.size; });
  };
  if (total_size(extent.wrong) == extent.size) return lined_up(extent, "all", "all");
  if (are_just(has_padding)) return lined_up(extent, "padding", "just those with padding");
  if (are_just([&](int64_t sample) { return sample % scene.run.cell.batch > 0; }))
    return lined_up(extent, "not_first", "all but the first of each batch");
  return extent;
}

// The ranks whose shards make up just the wrong positions, among those that are `real`.
std::vector<int> shards_matching(const TapGrid& grid, PartSide side, const Flags& wrong, const Flags& real) {
  std::vector<int> ranks;
  Flags covered(wrong.size());
  for (const TapGrid::Part& part : grid.parts) {
    Flags held(wrong.size());
    bool is_inside = true;
    for (size_t i = 0; i < held.size(); ++i) {
      held[i] = (part.*side)[i] && real[i];
      is_inside = is_inside && (wrong[i] || !held[i]);
    }
    if (!is_inside || ranges_where(held).empty()) continue;
    ranks.push_back(part.rank);
    for (size_t i = 0; i < held.size(); ++i) covered[i] = covered[i] || held[i];
  }
  return covered == wrong ? ranks : std::vector<int>();
}

Extent with_shards(const Extent& extent, const TapGrid& grid, PartSide side, const Flags& wrong,
                   const Flags& real) {
  if (wrong == real)
    return lined_up(extent, "all", total_size(extent.wrong) == extent.size ? "all" : "all but padding");
  const std::vector<int> ranks = shards_matching(grid, side, wrong, real);
  return ranks.empty() ? extent : lined_up(extent, "shard", "just the shard of " + rank_list(ranks));
}

bool is_at_shard_edge(const TapGrid& grid, int64_t row) {
  const auto parts_from = [&](int64_t other) {
    const auto splits = [&](const TapGrid::Part& part) { return part.rows[row] != part.rows[other]; };
    return other >= 0 && other < grid.rows && std::ranges::any_of(grid.parts, splits);
  };
  return parts_from(row - 1) || parts_from(row + 1);
}

bool is_beside_padding(const TapGrid& grid, int64_t row) {
  return (row > 0 && !grid.real_rows[row - 1]) || (row + 1 < grid.rows && !grid.real_rows[row + 1]);
}

Extent wrong_rows(const DivergedTap& scene, const Damage& damage) {
  const TapGrid& grid = *damage.rows.front().grid;
  Flags wrong(grid.rows);
  Flags real(grid.rows);
  for (const TapGrid& each : scene.grids) {
    if (std::ranges::count(damage.rows, &each, &Row::grid) == 0) continue;
    for (int64_t i = 0; i < grid.rows; ++i) real[i] = real[i] || each.real_rows[i];
  }
  for (const Row& row : damage.rows) wrong[row.index] = true;
  Extent extent =
      with_shards({row_noun(grid), grid.rows, ranges_where(wrong)}, grid, &TapGrid::Part::rows, wrong, real);
  if (!extent.lines_up.empty()) return extent;

  const auto all_are = [&](const auto& holds) {
    return std::ranges::all_of(damage.rows, [&](const Row& row) { return holds(*row.grid, row.index); });
  };
  if (extent.wrong == std::vector<Range>{{grid.rows - 1, grid.rows}})
    return lined_up(extent, "last", "just the last");
  if (all_are(is_beside_padding)) return lined_up(extent, "padding", "each lies beside padding");
  for (size_t s = 0; s < grid.segment_starts.size(); ++s) {
    const Range segment{grid.segment_starts[s],
                        s + 1 < grid.segment_starts.size() ? grid.segment_starts[s + 1] : grid.rows};
    Flags inside(grid.rows);
    for (int64_t i = segment.begin; i < segment.end; ++i) inside[i] = real[i];
    if (inside == wrong)
      return lined_up(extent, "segment",
                      fmt::format("just segment {} of {}", s + 1, grid.segment_starts.size()));
  }
  // Where shards are a token or two long, every token is at an edge.
  int64_t edges = 0;
  for (int64_t i = 0; i < grid.rows; ++i) edges += is_at_shard_edge(grid, i) ? 1 : 0;
  if (2 * edges <= grid.rows && all_are(is_at_shard_edge))
    return lined_up(extent, "shard_edge", "each lies at a shard's edge");
  return extent;
}

// Into how many heads the columns fall, or 0 if that is not known.
int64_t heads_of(const DivergedTap& scene) {
  const TapGrid& grid = scene.front();
  if (grid.shape.size() == 4 && grid.row_axis == 1 && grid.rows_are_tokens) return grid.shape[2];
  const Case& test_case = scene.run.test_case;
  if (const TapKey key = TapKey::parse(scene.tap); key.probe == "in") {
    const std::optional<Array> attended =
        scene.run.reader.reference(key.with_probe("attended").name(), grid.sample);
    const bool fits = attended && attended->shape().at(2) * attended->shape().at(3) == grid.columns;
    return fits ? attended->shape()[2] : 0;
  }
  if (test_case.model.python || scene.tap.find("attn") == std::string::npos) return 0;
  const Blueprint blueprint = blueprint_of(test_case, test_case.presets.at(scene.run.cell.preset));
  const auto linear = blueprint.linears.find(std::string(module_of(scene.tap)));
  const bool makes_heads = linear != blueprint.linears.end() && linear->second.split == Split::column &&
                           linear->second.segments.empty();
  return makes_heads && grid.columns % blueprint.heads == 0 ? blueprint.heads : 0;
}

Extent wrong_heads(const Damage& damage, int64_t heads) {
  Flags wrong(heads);
  const int64_t width = std::ssize(damage.columns) / heads;
  for (int64_t i = 0; i < std::ssize(damage.columns); ++i)
    wrong[i / width] = wrong[i / width] || damage.columns[i];
  const Extent extent{"head", heads, ranges_where(wrong)};
  return total_size(extent.wrong) == heads ? lined_up(extent, "all", "all") : extent;
}

Extent wrong_ranks(const DivergedTap& scene, const Damage& damage) {
  std::set<int64_t> ranks;
  bool replicas_disagree = false;
  for (const Row& row : damage.rows) {
    for (const TapGrid::Part& part : row.grid->parts) {
      replicas_disagree = replicas_disagree || !part.own.empty();
      if (!part.rows[row.index] || (!part.own.empty() && !std::ranges::equal(row.in(part.own), row.got())))
        continue;
      if (!ranks.contains(part.rank) && damage.reaches(part)) ranks.insert(part.rank);
    }
  }
  const Extent extent{"rank", scene.run.cell.layout.ranks(), as_ranges({ranks.begin(), ranks.end()})};
  if (replicas_disagree) return lined_up(extent, "replicas", "the replicas disagree");
  return std::ssize(ranks) == extent.size ? lined_up(extent, "all", "all") : extent;
}

}  // namespace

std::vector<Extent> where_wrong(const DivergedTap& scene) {
  std::vector<Extent> extents{wrong_samples(scene)};
  const Damage damage = find_damage(scene, scene.tolerance.rule);
  // The sign of a zero or the dtype may be all that differs.
  if (damage.rows.empty()) return extents;
  const TapGrid& grid = *damage.rows.front().grid;
  if (grid.row_axis) extents.push_back(wrong_rows(scene, damage));
  if (const int64_t heads = heads_of(scene); heads > 0) extents.push_back(wrong_heads(damage, heads));
  extents.push_back(with_shards({"channel", grid.columns, ranges_where(damage.columns)}, grid,
                                &TapGrid::Part::columns, damage.columns, grid.real_columns));
  if (!grid.parts.empty()) extents.push_back(wrong_ranks(scene, damage));
  return extents;
}

}  // namespace lockstep::explain
