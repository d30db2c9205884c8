#include "gradients/parameter_judge.h"

#include <fmt/format.h>

#include <algorithm>

#include "compare/array_math.h"
#include "gradients/gradient_cause.h"
#include "gradients/update_noise.h"

namespace lockstep {
namespace {

using Member = ParameterGroup::Member;

// A pipeline stage or an expert's rank may keep a copy of a parameter that only another rank trains.
std::vector<Member> without_unused_copies(const std::vector<Member>& members, const Layout& layout) {
  const int ranks = layout.ranks_per_forward();
  const auto is_trained_by = [&](const Member& own, const Member& other) {
    if (other.is_fused || own.rank / ranks != other.rank / ranks) return false;
    if (other.listed.was_called && !own.listed.was_called) return true;
    // Every stage calls the modules that contain the others, but may use only some of their parameters.
    return other.listed.has_gradient && !(own.listed.was_called && own.listed.is_in_leaf) &&
           layout.index_along("pp", own.rank) != layout.index_along("pp", other.rank);
  };
  std::vector<Member> used;
  std::ranges::copy_if(members, std::back_inserter(used), [&](const Member& own) {
    return own.listed.has_gradient ||
           std::ranges::none_of(members, [&](const Member& other) { return is_trained_by(own, other); });
  });
  return used;
}

}  // namespace

// Leaves in `members` those that the maps are for.
std::vector<WeightMap> ParameterJudge::locate(Members& members, const Array& weight) {
  const Members all = std::exchange(members, {});
  for (const bool are_fused : {true, false}) {
    members = all;
    std::erase_if(members, [&](const Member& each) { return each.is_fused != are_fused; });
    std::vector<RankPiece> weights;
    for (const Member& each : members) weights.push_back({each.rank, {.values = each.values.weight}});
    const auto is_alike = [&](const RankPiece& each) {
      return is_complex(each.piece.values.dtype()) == is_complex(weight.dtype());
    };
    if (weights.empty() || !std::ranges::all_of(weights, is_alike)) continue;
    std::vector<WeightMap> maps =
        find_weight_maps({weights, weight, layout_, are_fused, previous_ ? &*previous_ : nullptr});
    for (size_t i = 0; are_fused && !maps.empty() && i < members.size(); ++i) {
      if (maps.front().parts[i]) fused_.emplace(members[i].rank, members[i].index);
    }
    if (!maps.empty()) return maps;
  }
  // A parameter that no rank has is compared as zeros.
  std::vector<WeightMap> none(members.empty() ? 1 : 0);
  for (WeightMap& map : none) map.shape = weight.shape();
  return none;
}

void ParameterJudge::add(const ParameterGroup& group, Range batch) {
  Members members = without_unused_copies(group.members, layout_);
  if (members.size() < group.members.size())
    comparison_.note_left_out("copies of parameters on ranks that never ran them", group.name);
  const std::optional<Array> weight = reference_.weight(group.name);
  std::vector<WeightMap> maps = weight ? locate(members, *weight) : std::vector<WeightMap>();
  if (!weight)
    std::erase_if(members, [&](const Member& each) { return fused_.contains({each.rank, each.index}); });
  std::optional<Array> gradient;
  for (const Phase phase : {Phase::gradient, Phase::update}) {
    TapPiece tap{in_phase(phase, group.name), {batch.begin, batch.begin + 1}};
    const std::optional<Array> expected = reference_.tap(batch.begin, tap.name);
    if (expected) tap.values = *expected;
    if (!expected) {
      fail_if_only_in_variant(tap, members);
    } else if (maps.empty()) {
      report_unmapped(tap, members);
    } else if (phase == Phase::gradient) {
      gradient = compare_gradient(tap, members, maps);
    } else {
      compare_update(tap, members, maps, weight.value(), gradient);
    }
  }
  if (!maps.empty()) previous_ = maps.front();
}

// Leaves only the best of `maps`. Returns the variant's gradient if it agrees.
std::optional<Array> ParameterJudge::compare_gradient(const TapPiece& expected, const Members& members,
                                                      std::vector<WeightMap>& maps) {
  ParameterShards::Sum sum;
  int averaged_over = 1;
  for (const Member& each : members) {
    sum.axes.insert(each.listed.summed_axes.begin(), each.listed.summed_axes.end());
    averaged_over = std::max(averaged_over, each.listed.averaged_over);
  }
  std::vector<int> scales{averaged_over};
  if (averaged_over > 1 && averaged_.empty()) scales.push_back(1);

  std::optional<JoinedShards> best;
  Comparison::Fit best_fit;
  for (const WeightMap& map : std::vector(maps)) {
    for (const int scale : scales) {
      if (best_fit.agrees) break;
      JoinedShards joined{{expected, members, map, layout_}, sum, static_cast<double>(scale)};
      joined.assembly = multiplied(joined.shards.join(sum, &joined.pieces), scale);
      const Comparison::Fit fit = comparison_.fit(expected, joined.assembly);
      if (best && !fit.agrees && fit.error >= best_fit.error / 2) continue;
      best.emplace(std::move(joined));
      best_fit = fit;
      maps = {map};
    }
  }
  JoinedShards& joined = best.value();
  if (joined.scale > 1) {
    std::string& text = joined.assembly.inferred;
    text += fmt::format("{}averaged over {} ranks", text.empty() ? "" : "; ", joined.scale);
    joined.assembly.is_inferred = true;
  }
  report(expected, joined, joined.assembly);
  // A gradient that is zero or all rounding agrees at either scale.
  constexpr double kClearlyAgrees = 0.2;
  if (is_all_zero(expected.values)) {
    comparison_.note_left_out("the reductions of gradients that are zero", expected.name);
  } else if (scales.size() > 1 && best_fit.agrees && best_fit.error < kClearlyAgrees) {
    note_scale(expected, joined, averaged_over);
  }
  return best_fit.agrees ? std::optional(joined.assembly.versions.front().whole) : std::nullopt;
}

// DDP and FSDP average, so if some gradients are averages, the sums are wrong.
void ParameterJudge::note_scale(const TapPiece& expected, const JoinedShards& joined, int averaged_over) {
  if (joined.scale == 1) {
    summed_.push_back({expected.name, expected.samples});
    return;
  }
  averaged_ = expected.name;
  for (const TapPiece& tap : std::exchange(summed_, {})) {
    comparison_.fail(
        tap.name, tap.samples.begin,
        fmt::format("it is too large by the number of ranks, {}: it is their sum, but {} is their average",
                    averaged_over, averaged_));
  }
}

void ParameterJudge::compare_update(const TapPiece& expected, const Members& members,
                                    const std::vector<WeightMap>& maps, const Array& weight,
                                    const std::optional<Array>& gradient) {
  const Summary steps = summarise(expected.values);
  largest_step_ = std::max({largest_step_, -steps.min, steps.max});
  const auto without_noise = [&](Assembly assembly) {
    if (comparison_.options().check.rule != Rule::calibrated) return assembly;
    for (Version& version : assembly.versions)
      version.whole = without_rounding_flips(version.whole, expected.values, weight);
    TapPiece theirs{in_phase(Phase::gradient, expected.name), expected.samples};
    const std::optional<Array> values = reference_.tap(theirs.samples.begin, theirs.name);
    if (!values) return assembly;
    theirs.values = *values;
    Array marks =
        uncertain_elements(*values, comparison_.noisy_copies(theirs), gradient, comparison_.epsilon());
    for (const Version& version : assembly.versions)
      unmark_impossible_steps(version.whole, largest_step_, marks);
    assembly.left_out = marks;
    return assembly;
  };
  for (const WeightMap& map : maps) {
    JoinedShards joined{{expected, members, map, layout_}};
    joined.assembly = joined.shards.join({}, &joined.pieces);
    const Assembly compared = without_noise(joined.assembly);
    if (&map != &maps.back() && !comparison_.fit(expected, compared).agrees) continue;
    report(expected, joined, compared);
    return;
  }
}

void ParameterJudge::report(const TapPiece& expected, const JoinedShards& joined, const Assembly& compared) {
  JudgedRows judged = comparison_.assess(expected, compared);
  TapRow& row = judged.rows.front();
  const bool has_drifted = phase_of(expected.name) == Phase::update && compared.versions.size() > 1;
  if (has_drifted && row.state != TapState::ignored && row.state != TapState::diverged) {
    row.state = TapState::diverged;
    row.note = "within rounding, but they drift further apart with each step";
    for (const RankPiece& each : joined.pieces) judged.ranks.front().push_back(each.rank);
  }
  const int64_t left_out = compared.left_out ? std::ranges::count(compared.left_out->as<uint8_t>(), 1) : 0;
  if (row.state == TapState::pass && 2 * left_out > expected.values.size()) {
    row.state = TapState::inconclusive;
    row.note = "most of its gradient is rounding";
  }
  if (row.state == TapState::pass && left_out > 0)
    comparison_.note_left_out("the updates of elements whose gradient is near zero", expected.name);
  if (row.state == TapState::diverged) add_parameter_cause(expected, joined, comparison_, layout_, judged);
  const std::vector<RankPiece> pieces =
      joined.pieces.empty() ? std::vector{RankPiece{0, expected}} : joined.pieces;
  sink_.add_by_position(pieces, {expected, joined.assembly}, std::move(judged));
}

void ParameterJudge::fail_if_only_in_variant(const TapPiece& tap, const Members& members) {
  const bool is_update = phase_of(tap.name) == Phase::update;
  std::vector<RankPiece> pieces;
  for (const Member& each : members) {
    const std::optional<Array>& values = is_update ? each.values.update : each.values.gradient;
    if (values && !each.is_fused && !is_all_zero(*values))
      pieces.push_back({each.rank, {tap.name, tap.samples, {}, *values}});
  }
  if (pieces.empty()) return;
  const Aligned aligned{pieces.front().piece};
  JudgedRows judged = comparison_.assess(aligned.piece, aligned.assembly);
  if (TapRow& row = judged.rows.front(); row.state != TapState::ignored) {
    row.state = TapState::diverged;
    row.note = is_update ? "only the variant changes this parameter" : "only the variant has this gradient";
    for (const RankPiece& each : pieces) judged.ranks.front().push_back(each.rank);
  }
  judged.is_own_fault = true;
  sink_.add_by_position(pieces, aligned, std::move(judged));
}

void ParameterJudge::report_unmapped(const TapPiece& expected, const Members& members) {
  const Aligned aligned{{expected.name, expected.samples, {}, members.front().values.weight},
                        {{},
                         fmt::format("its parameter is {} on rank {}, and neither its values nor its shape "
                                     "show which part of {} that is",
                                     to_string(members.front().values.weight.shape()), members.front().rank,
                                     to_string(expected.values.shape()))}};
  std::vector<RankPiece> pieces;
  for (const Member& each : members) {
    const std::optional<Array>& values =
        phase_of(expected.name) == Phase::update ? each.values.update : each.values.gradient;
    pieces.push_back({each.rank, {expected.name, expected.samples, {}, values.value_or(Array())}});
  }
  sink_.add_by_position(pieces, aligned, comparison_.assess(aligned.piece, aligned.assembly));
}

}  // namespace lockstep
