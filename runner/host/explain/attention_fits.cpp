#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/format.h"
#include "explain/attention.h"
#include "explain/fits.h"

namespace lockstep::explain {
namespace {

// One sample's wrong queries that ran on the same ranks, and therefore saw the same keys.
struct QueryGroup {
  const TapGrid* grid = nullptr;
  const ReferenceAttention* attention = nullptr;
  std::vector<int> ranks;
  std::vector<ReferenceAttention::Query> queries;
};

using BySample = std::map<int64_t, ReferenceAttention>;

std::vector<QueryGroup> query_groups(const BySample& attentions, const ErrorRegion& region) {
  std::map<std::pair<int64_t, std::vector<int>>, std::vector<GridRow>> rows;
  for (const GridRow& row : region.rows) {
    std::vector<int> ranks;
    for (const TapGrid::RankPiece& piece : row.grid->pieces) {
      if (piece.rows[row.index] && region.overlaps(piece)) ranks.push_back(piece.rank);
    }
    rows[{row.grid->sample, ranks}].push_back(row);
  }
  std::vector<QueryGroup> groups;
  groups.reserve(rows.size());
  for (const auto& [key, group_rows] : rows) {
    const ReferenceAttention& attention = attentions.at(key.first);
    groups.push_back(
        {group_rows.front().grid, &attention, key.second, attention.queries_in(group_rows, region.columns)});
  }
  return groups;
}

template <typename Predict>
double residual_of(const std::vector<QueryGroup>& groups, const Predict& predict) {
  Residual residual;
  for (const QueryGroup& group : groups) {
    for (const ReferenceAttention::Query& query : group.queries)
      residual.add(query.result, predict(group, query));
  }
  return residual.value();
}

std::vector<Range> keys_where(const ReferenceAttention& attention, const KeyWeights& weights,
                              bool (*predicate)(double actual, double expected)) {
  std::vector<bool> flags(attention.keys());
  for (size_t key = 0; key < flags.size(); ++key) flags[key] = predicate(weights[key], attention.mask()[key]);
  return ranges_where(flags);
}

// Describes how `weights` differ from the reference's mask, and appends the matching pattern names to
// `names`.
std::string describe_weights(const BySample& attentions, const QueryGroup& group, const KeyWeights& weights,
                             std::vector<std::string>& names) {
  const ReferenceAttention& attention = *group.attention;
  std::vector<std::string> parts;
  const auto note = [&](const char* name, std::string_view verb, const std::vector<Range>& keys,
                        const std::string& end) {
    if (keys.empty()) return;
    names.emplace_back(name);
    parts.push_back(fmt::format("{} {}{}", verb, named_ranges("key", keys), end));
  };
  note("wrong_mask", "attends masked",
       keys_where(attention, weights,
                  [](double actual, double expected) { return actual > 0 && expected == 0; }),
       "");
  note("wrong_mask", "misses",
       keys_where(attention, weights,
                  [](double actual, double expected) { return actual == 0 && expected > 0; }),
       "");
  note("keys_repeated", "counts",
       keys_where(attention, weights, [](double actual, double) { return actual > 1; }),
       fmt::format(" {} times", *std::max_element(weights.begin(), weights.end() - 1)));
  if (weights.back() > 0) {
    names.emplace_back("empty_block_weighted");
    parts.push_back(fmt::format("gives weight to {} with every key masked, with a log-sum-exp of 0",
                                counted(std::llround(weights.back()), "block")));
  }
  for (const auto& [sample, other] : attentions) {
    if (parts.empty() || other.mask() != weights || !group.grid->batch.contains(sample)) continue;
    parts.back() += fmt::format(", which matches sample {}'s mask", sample);
    break;
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

std::optional<Fit> fit_key_weights(const BySample& attentions, const std::vector<QueryGroup>& groups,
                                   double limit) {
  constexpr size_t kMaxClauses = 4;
  std::vector<std::string> names;
  // Maps (sample, description) to the ranks that show it.
  std::map<std::pair<int64_t, std::string>, std::vector<int>> findings;
  double worst = 0;
  for (const QueryGroup& group : groups) {
    const std::optional<KeyWeights> weights = group.attention->fit_weights(group.queries, limit);
    if (!weights) return std::nullopt;
    worst = std::max(worst, group.attention->residual(group.queries, *weights));
    const std::string text = describe_weights(attentions, group, *weights, names);
    if (!text.empty())
      std::ranges::copy(group.ranks, std::back_inserter(findings[{group.grid->sample, text}]));
  }
  if (names.empty()) return std::nullopt;
  std::vector<std::string> clauses;
  for (auto& [finding, ranks] : findings) {
    std::ranges::sort(ranks);
    const bool is_everywhere = ranks.size() >= groups.front().grid->pieces.size();
    clauses.push_back(fmt::format("sample {}{} {}", finding.first,
                                  is_everywhere ? "" : " on " + rank_list(ranks), finding.second));
  }
  if (clauses.size() > kMaxClauses) {
    clauses.resize(kMaxClauses);
    clauses.emplace_back("...");
  }
  return Fit{std::ranges::min(names), fmt::format("{}", fmt::join(clauses, "; ")), worst};
}

Fit fit_softmax_scale(const std::vector<QueryGroup>& groups) {
  constexpr double kStep = 1e-4;
  double scale = 1;
  // Gauss-Newton.
  for (int round = 0; round < 8; ++round) {
    double products = 0;
    double squares = 0;
    for (const QueryGroup& group : groups) {
      for (const ReferenceAttention::Query& query : group.queries) {
        const std::vector<double> here = group.attention->result(query, group.attention->mask(), scale);
        const std::vector<double> beside =
            group.attention->result(query, group.attention->mask(), scale + kStep);
        for (size_t i = 0; i < here.size(); ++i) {
          products += (query.result[i] - here[i]) * (beside[i] - here[i]);
          squares += std::pow(beside[i] - here[i], 2);
        }
      }
    }
    const double change = squares > 0 ? kStep * products / squares : 0;
    scale += change;
    if (std::fabs(change) < 1e-7) break;
  }
  return {"softmax_scale", fmt::format("the reference attention with its scores multiplied by {:.5g}", scale),
          residual_of(groups, [&](const QueryGroup& group, const ReferenceAttention::Query& query) {
            return group.attention->result(query, group.attention->mask(), scale);
          })};
}

Fit fit_mixed_samples(const BySample& attentions, const std::vector<QueryGroup>& groups) {
  return {"samples_mixed", "each query attends the keys of all the samples in its batch",
          residual_of(groups, [&](const QueryGroup& group, const ReferenceAttention::Query& query) {
            SoftmaxAverage average(group.attention->channels());
            for (const auto& [sample, other] : attentions) {
              if (group.grid->batch.contains(sample))
                group.attention->attend(query, other, other.mask(), 1, average);
            }
            return average.result();
          })};
}

// The reference's mask, restricted to the keys that start at one position in the ring.
KeyWeights ring_block(const QueryGroup& group, const Layout& layout, int position) {
  KeyWeights weights(group.attention->mask().size());
  for (const TapGrid::RankPiece& piece : group.grid->pieces) {
    if (layout.index_along("ring", piece.rank) != position) continue;
    for (size_t key = 0; key < piece.rows.size(); ++key)
      weights[key] = piece.rows[key] ? group.attention->mask()[key] : weights[key];
  }
  return weights;
}

Fit fit_unweighted_blocks(const Layout& layout, const std::vector<QueryGroup>& groups) {
  return {"blocks_unweighted",
          fmt::format("the plain mean of the attentions to each of the ring's {} blocks of keys, without "
                      "their log-sum-exp weights",
                      layout.degree("ring")),
          residual_of(groups, [&](const QueryGroup& group, const ReferenceAttention::Query& query) {
            SoftmaxAverage mean(group.attention->channels());
            for (int position = 0; position < layout.degree("ring"); ++position) {
              SoftmaxAverage block(group.attention->channels());
              group.attention->attend(query, *group.attention, ring_block(group, layout, position), 1, block);
              if (!block.empty()) mean.add(0, 1, block.result());
            }
            return mean.result();
          })};
}

}  // namespace

std::vector<Fit> attention_fits(const DivergedTap& diverged, const ErrorRegion& region) {
  BySample attentions;
  for (const TapGrid& grid : diverged.grids) {
    std::optional<ReferenceAttention> attention = ReferenceAttention::load(diverged, grid);
    if (!attention) return {};
    attentions.emplace(grid.sample, std::move(*attention));
  }
  const std::vector<QueryGroup> groups = query_groups(attentions, region);
  if (std::optional<Fit> fit = fit_key_weights(attentions, groups, residual_limit(region)))
    return {std::move(*fit)};
  std::vector<Fit> fits{fit_softmax_scale(groups)};
  if (diverged.front().batch.size() > 1) fits.push_back(fit_mixed_samples(attentions, groups));
  const Layout& layout = diverged.run.cell.layout;
  if (layout.degree("ring") > 1 && diverged.front().rows == groups.front().attention->keys())
    fits.push_back(fit_unweighted_blocks(layout, groups));
  return fits;
}

}  // namespace lockstep::explain
