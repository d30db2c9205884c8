#include "gradients/gradient_judge.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compare/array_math.h"

namespace lockstep {

GradientJudge::GradientJudge(const Aligner& aligner, StoredTaps& reference, Comparison& comparison,
                             TapMatcher::Sink& sink, const std::filesystem::path& temporary_folder,
                             bool has_step)
    : layout_(aligner.layout()),
      reference_(reference),
      sink_(sink),
      has_step_(has_step),
      calls_(reference, aligner, comparison),
      scales_(layout_, reference, comparison),
      modules_(aligner, reference, comparison, *this, temporary_folder),
      inputs_(layout_, reference, comparison, sink),
      parameters_(layout_, reference, comparison, sink) {}

void GradientJudge::add(std::vector<RankPiece> pieces) {
  const std::string name = pieces.front().piece.name;
  if (is_input_gradient(name)) {
    inputs_.add(pieces);
    return;
  }
  for (RankPiece& each : pieces) {
    const std::optional<double> found = scales_.of(each, calls_.names(name));
    const double scale = found.value_or(1);
    const int forward = each.rank / layout_.ranks_per_forward();
    scales_by_tap_[first_call_of(name)][forward].insert(scale);
    if (!found) assumed_.emplace(first_call_of(name), forward);
    each.piece.values = multiplied(each.piece.values, 1 / scale);
  }
  modules_.add(pieces);
}

bool GradientJudge::add_shards(const ShardedTap& tap) {
  const RankPiece& first = tap.pieces.front();
  const auto is_unscaled = [&](const RankPiece& each) { return scales_.is_one(each); };
  if (is_input_gradient(first.piece.name) || !std::ranges::all_of(tap.pieces, is_unscaled)) return false;
  const auto scales = [&]() -> std::set<double>& {
    return scales_by_tap_[first_call_of(first.piece.name)][first.rank / layout_.ranks_per_forward()];
  };
  const bool is_new = scales().insert(1).second;
  if (modules_.add_shards(tap)) return true;
  if (is_new) scales().erase(1);
  return false;
}

void GradientJudge::flush(Range batch, TapMatcher& forward) {
  modules_.adopt_maps(forward);
  modules_.flush();
  std::vector<std::set<double>> scales;
  scales.reserve(layout_.batch_shards());
  for (int shard = 0; shard < layout_.batch_shards(); ++shard) scales.push_back(loss_scales(shard, batch));
  inputs_.flush(batch, scales);
  scales_.clear();
  scales_by_tap_.clear();
  assumed_.clear();
}

// Returns the factors by which one forward's loss may be scaled, and with it the gradients of its inputs.
// They are those of the backward's first gradient that has any. Without parameters to show that a factor
// is undone, or without such a gradient, only a mean over the forward's own samples is allowed.
std::set<double> GradientJudge::loss_scales(int forward, Range batch) const {
  const Range own = split_range(batch.size(), layout_.batch_shards(), forward);
  std::set<double> of_means{1};
  if (has_step_) {
    of_means.insert({static_cast<double>(layout_.batch_shards()),
                     static_cast<double>(batch.size()) / static_cast<double>(own.size())});
  }
  for (const std::string& tap : reference_.order()) {
    const auto found = scales_by_tap_.find(first_call_of(tap));
    if (found == scales_by_tap_.end() || !found->second.contains(forward)) continue;
    if (assumed_.contains({found->first, forward})) continue;
    std::set<double> scales = found->second.at(forward);
    if (reference_.notes().backward.trained.empty())
      std::erase_if(scales, [&](double scale) { return !of_means.contains(scale); });
    return scales;
  }
  return of_means;
}

// Whatever the matcher was sure of, a module's gradient must not decide the verdict.
void GradientJudge::mark_as_guessed(JudgedRows& judged) {
  judged.doubt = Doubt::guessed;
  std::set<double> scales;
  for (const auto& [forward, own] : scales_by_tap_[first_call_of(judged.rows.front().tap)])
    scales.insert(own.begin(), own.end());
  judged.scale = scales.size() == 1 ? *scales.begin() : 0;
  judged.is_inferred |= judged.scale != 1;
  for (TapRow& row : judged.rows) {
    if (row.state == TapState::pass) row.note.clear();
    if (judged.scale != 1)
      row.inferred +=
          fmt::format("{}scaled by {:.4g}", row.inferred.empty() ? "" : "; ", fmt::join(scales, " or "));
  }
}

void GradientJudge::add_by_position(const std::vector<RankPiece>& pieces, const Aligned& aligned,
                                    JudgedRows rows) {
  mark_as_guessed(rows);
  sink_.add_by_position(pieces, aligned, std::move(rows));
}

void GradientJudge::add_by_value(MatchedTap tap) {
  mark_as_guessed(tap.rows);
  if (tap.shard_map) tap.shard_map->scale = tap.rows.scale;
  sink_.add_by_value(std::move(tap));
}

}  // namespace lockstep
