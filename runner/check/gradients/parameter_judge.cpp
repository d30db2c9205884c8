#include "gradients/parameter_judge.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compare/array_math.h"
#include "core/format.h"
#include "gradients/gradient_cause.h"
#include "gradients/update_noise.h"

namespace lockstep {
namespace {

using Member = ParameterGroup::Member;

// A pipeline stage or an expert's rank may keep a copy of a parameter that only another rank trains.
std::vector<Member> without_unused_copies(const std::vector<Member>& members, const Layout& layout) {
  const auto is_trained = [](const Member& each) {
    return each.listed.has_gradient || each.listed.has_update;
  };
  std::vector<Member> used;
  std::ranges::copy_if(members, std::back_inserter(used), [&](const Member& own) {
    return own.listed.has_gradient || std::ranges::none_of(members, [&](const Member& other) {
             const int ranks = layout.ranks_per_forward();
             const bool is_other_stage =
                 layout.index_along("pp", own.rank) != layout.index_along("pp", other.rank);
             const bool is_better = other.listed.has_gradient || (is_trained(other) && !is_trained(own));
             return is_better && !other.is_fused && own.rank / ranks == other.rank / ranks &&
                    (is_other_stage || (other.listed.was_called && !own.listed.was_called));
           });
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
      compare_update(tap, members, maps, gradient);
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
  std::vector<double> scales;
  if (averages_.value_or(true) && averaged_over > 1) scales.push_back(averaged_over);
  if (!averages_.value_or(false) || averaged_over == 1) scales.push_back(1);

  std::optional<Reading> best;
  Comparison::Fit best_fit;
  for (const WeightMap& map : std::vector(maps)) {
    for (const double scale : scales) {
      if (best_fit.agrees) break;
      Reading reading{{expected, members, map, layout_}, sum, scale};
      reading.assembly = multiplied(reading.shards.join(sum, &reading.pieces), scale);
      const bool is_only_choice = !best && maps.size() == 1 && scales.size() == 1;
      const Comparison::Fit fit =
          is_only_choice ? Comparison::Fit() : comparison_.fit(expected, reading.assembly);
      if (best && !fit.agrees && fit.error >= best_fit.error / 2) continue;
      best.emplace(std::move(reading));
      best_fit = fit;
      maps = {map};
    }
  }
  // A gradient that is all rounding agrees at either scale.
  constexpr double kClearlyAgrees = 0.2;
  if (scales.size() > 1 && best_fit.agrees && best_fit.error < kClearlyAgrees &&
      !is_all_zero(expected.values))
    averages_ = best->scale > 1;
  if (best->scale > 1) {
    std::string& text = best->assembly.inferred;
    text += fmt::format("{}averaged over {} ranks", text.empty() ? "" : "; ", best->scale);
    best->assembly.is_inferred = true;
  }
  report(expected, *best);
  if (comparison_.has_diverged(expected.name, expected.samples)) return std::nullopt;
  return best->assembly.versions.front().whole;
}

void ParameterJudge::compare_update(const TapPiece& expected, const Members& members,
                                    const std::vector<WeightMap>& maps,
                                    const std::optional<Array>& gradient) {
  const Comparison::Options& options = comparison_.options();
  const std::string name = in_phase(Phase::forward, expected.name);
  const std::optional<Array> their_gradient =
      reference_.tap(expected.samples.begin, in_phase(Phase::gradient, name));
  std::optional<Reading> best;
  for (const WeightMap& map : maps) {
    Reading reading{{expected, members, map, layout_}};
    Assembly& assembly = reading.assembly = reading.shards.join({}, &reading.pieces);
    if (options.check.rule == Rule::calibrated && assembly.versions.size() == 1) {
      Array& whole = assembly.versions.front().whole;
      whole = without_rounding_flips(whole, expected.values, reference_.weight(name).value());
      const double epsilon =
          std::max(epsilon_of(options.dtype), epsilon_of(options.variant_dtype.value_or(options.dtype)));
      if (their_gradient) assembly.left_out = elements_near_zero(*their_gradient, gradient, epsilon);
    }
    if (!best || comparison_.fit(expected, assembly).agrees) best.emplace(std::move(reading));
  }
  report(expected, best.value());
}

void ParameterJudge::report(const TapPiece& expected, const Reading& reading) {
  const Assembly& assembly = reading.assembly;
  const bool is_update = phase_of(expected.name) == Phase::update;
  JudgedRows judged = comparison_.assess(expected, assembly);
  TapRow& row = judged.rows.front();
  const bool replicas_differ = assembly.versions.size() > 1;
  if (is_update && replicas_differ && row.state != TapState::ignored && row.state != TapState::diverged) {
    row.state = TapState::diverged;
    row.note = "within rounding, but they drift further apart with each step";
    for (const RankPiece& each : reading.pieces) judged.ranks.front().push_back(each.rank);
  }
  if (assembly.left_out && row.state == TapState::pass &&
      std::ranges::count(assembly.left_out->as<uint8_t>(), 0) == 0) {
    row.state = TapState::inconclusive;
    row.note = "its gradient is all rounding";
  }
  if (row.state == TapState::diverged) {
    std::string cause = unreduced_cause(expected, reading);
    // Any other cause may come from a wrong gradient of a module.
    judged.is_own_fault = !cause.empty();
    if (cause.empty()) cause = scale_cause(expected, assembly, judged, comparison_, layout_);
    const std::vector<int> absent = reading.shards.ranks_without_values();
    const std::vector<int> zeros = reading.shards.ranks_with_zeros();
    if (reading.pieces.empty()) {
      cause = "the variant has no such parameter";
    } else if (!zeros.empty() && (cause.empty() || is_all_zero(assembly.versions.front().whole))) {
      const bool is_missing = !is_update && !absent.empty();
      judged.ranks.front() = is_missing ? absent : zeros;
      cause = fmt::format("it is {} on {}", is_missing ? "missing" : "zero", rank_list(judged.ranks.front()));
    } else if (cause.empty() && replicas_differ) {
      cause = "it is different between replicas";
    }
    add_cause(cause, judged);
  }
  const std::vector<RankPiece> pieces =
      reading.pieces.empty() ? std::vector{RankPiece{0, expected}} : reading.pieces;
  sink_.add_by_position(pieces, {expected, assembly}, std::move(judged));
}

// Returns which further sum or average would make the gradient right, or "".
std::string ParameterJudge::unreduced_cause(const TapPiece& expected, const Reading& reading) const {
  const auto agrees = [&](const ParameterShards::Sum& sum, double factor) {
    return comparison_.fit(expected, multiplied(reading.shards.join(sum), reading.scale * factor)).agrees;
  };
  if (phase_of(expected.name) == Phase::update) return "";
  if (!reading.sum.axes.empty() && agrees({}, 1)) {
    return fmt::format(
        "it is too large by the number of ranks: the model sums it over {} itself, so leave that out of "
        "backward.unreduced",
        fmt::join(reading.sum.axes, " and "));
  }
  // A sum is also right if one rank has all of the gradient, and the others have none.
  if (reading.assembly.versions.size() == 1 && !reading.shards.has_copies()) return "";
  if (agrees({reading.sum.axes, false, true}, 1)) return "";
  if (reading.shards.has_copies() && agrees({reading.sum.axes, true}, 1))
    return "it is tied in the reference, but the variant has copies of it whose gradients are not summed";
  for (const std::vector<NamedAxis>& axes : subsets_of(layout_.axes())) {
    ParameterShards::Sum sum = reading.sum;
    std::vector<std::string> names;
    double ranks = 1;
    for (const NamedAxis& axis : axes) {
      if (!sum.axes.insert(axis.name).second) continue;
      names.push_back(axis.name);
      ranks *= axis.degree;
    }
    if (names.empty()) continue;
    if (agrees(sum, 1)) return fmt::format("it is not summed over {}", fmt::join(names, " and "));
    if (agrees(sum, 1 / ranks))
      return fmt::format("it is different between replicas, as it is not averaged over {}",
                         fmt::join(names, " and "));
  }
  return "";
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
