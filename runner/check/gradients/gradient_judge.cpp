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
    const double scale = scales_.of(each, calls_.names(name));
    scales_by_tap_[first_call_of(name)].insert(scale);
    each.piece.values = multiplied(each.piece.values, 1 / scale);
  }
  modules_.add(pieces);
}

void GradientJudge::flush(Range batch, TapMatcher& forward) {
  modules_.adopt_maps(forward);
  modules_.flush();
  // The inputs get the loss's scale. Only the gradients of parameters can show that it is a harmless one.
  std::set<double> scales =
      reference_.notes().backward.trained.empty() ? std::set<double>() : scales_.of_losses();
  scales.insert(1);
  for (int shard = 0; has_step_ && shard < layout_.batch_shards(); ++shard) {
    const int64_t own = split_range(batch.size(), layout_.batch_shards(), shard).size();
    scales.insert({static_cast<double>(layout_.batch_shards()),
                   static_cast<double>(batch.size()) / static_cast<double>(own)});
  }
  inputs_.flush(batch, scales);
  scales_.clear();
  scales_by_tap_.clear();
}

// Whatever the matcher was sure of, a module's gradient must not decide the verdict.
void GradientJudge::mark_as_guessed(JudgedRows& judged) const {
  judged.doubt = Doubt::guessed;
  const auto found = scales_by_tap_.find(first_call_of(judged.rows.front().tap));
  const std::set<double> scales = found == scales_by_tap_.end() ? std::set{1.0} : found->second;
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
