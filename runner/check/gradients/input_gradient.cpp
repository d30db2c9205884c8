#include "gradients/input_gradient.h"

#include <algorithm>

#include "compare/array_math.h"
#include "gradients/gradient_cause.h"

namespace lockstep {
namespace {

// The ranks that have no gradient, such as later pipeline stages, hold zeros.
std::vector<RankPiece> one_for_each_rank(const std::vector<RankPiece>& given, Range ranks) {
  std::vector<RankPiece> pieces;
  for (auto rank = static_cast<int>(ranks.begin); rank < ranks.end; ++rank) {
    const auto found = std::ranges::find(given, rank, &RankPiece::rank);
    RankPiece& own = pieces.emplace_back(RankPiece{rank, given.front().piece});
    Array& values = own.piece.values;
    values = found != given.end() ? found->piece.values : Array::zeros(values.dtype(), values.shape());
  }
  return pieces;
}

// Micro-batches of different sizes may each have their own scale.
void take_passing_rows(const JudgedRows& other, JudgedRows& judged) {
  for (size_t i = 0; i < judged.rows.size(); ++i) {
    if (judged.rows[i].state == TapState::diverged && other.rows[i].state != TapState::diverged)
      judged.rows[i] = other.rows[i];
  }
}

}  // namespace

void InputGradients::add(const std::vector<RankPiece>& pieces) {
  std::ranges::copy(pieces, std::back_inserter(pieces_[pieces.front().piece.name]));
}

void InputGradients::flush(Range batch, const std::vector<std::set<double>>& scales) {
  const int ranks = layout_.ranks_per_forward();
  for (auto& [name, pieces] : std::exchange(pieces_, {})) {
    if (!pieces.front().piece.placement.sample_axis) {
      for (RankPiece& each : pieces) each.piece.samples = {batch.begin, batch.begin + 1};
      // Each forward's term has the scale of its own loss.
      const bool differ = std::ranges::any_of(scales, [&](const auto& own) { return own != scales.front(); });
      for (RankPiece& each : pieces) {
        const std::set<double>& own = scales.at(each.rank / ranks);
        if (differ && own.size() == 1) each.piece.values = multiplied(each.piece.values, 1 / *own.begin());
      }
      compare(pieces, {0, layout_.ranks()}, differ ? std::set<double>() : scales.front());
      continue;
    }
    for (int first = 0; first < layout_.ranks(); first += ranks) {
      std::vector<RankPiece> own = pieces;
      std::erase_if(own, [&](const RankPiece& each) { return each.rank / ranks != first / ranks; });
      if (!own.empty()) compare(own, {first, first + ranks}, scales.at(first / ranks));
    }
  }
  report_missing(batch);
}

void InputGradients::report_missing(Range batch) {
  for (const std::string& name : reference_.order()) {
    for (int64_t sample = batch.begin; is_input_gradient(name) && sample < batch.end; ++sample) {
      const Range one{sample, sample + 1};
      const std::optional<Array> expected =
          comparison_.has_row(name, one) ? std::nullopt : reference_.tap(sample, name);
      if (!expected) continue;
      const RankPiece zeros{0, {name, one, {}, Array::zeros(expected->dtype(), expected->shape())}};
      const Aligned aligned{zeros.piece, assemble({zeros})};
      JudgedRows judged = comparison_.assess(aligned.piece, aligned.assembly);
      add_cause("it is missing", judged);
      sink_.add_by_position({zeros}, aligned, std::move(judged));
    }
  }
}

void InputGradients::compare(const std::vector<RankPiece>& given, Range ranks,
                             const std::set<double>& scales) {
  const std::vector<RankPiece> pieces = one_for_each_rank(given, ranks);
  const TapPiece& piece = pieces.front().piece;
  Candidate candidate{grid_of(pieces, layout_, layout_.axes()).value(), piece.placement.sample_axis,
                      piece.placement.padded};
  std::vector<std::pair<Aligned, JudgedRows>> tried;
  std::vector<double> factors(scales.begin(), scales.end());
  if (!scales.contains(1)) factors.push_back(1);
  const auto error_of = [&](const auto& each) {
    const Comparison::Fit fit = comparison_.fit(each.second.rows);
    return fit.agrees ? -1 : fit.error;
  };
  for (const std::vector<NamedAxis>& summed : subsets_of(forward_axes(layout_))) {
    for (MeshAxis& axis : candidate.mesh) {
      const bool is_sum =
          splits_batch(axis.name) || std::ranges::count(summed, axis.name, &NamedAxis::name) > 0;
      axis.spread.kind = is_sum ? Spread::Kind::partial : Spread::Kind::replicated;
    }
    Assembly joined = candidate.assemble(pieces);
    joined.is_inferred = !candidate.mesh.empty();
    joined.inferred = candidate.describe_mesh();
    for (const double scale : factors) {
      if (!tried.empty() && error_of(tried.back()) < 0) break;
      Aligned aligned{piece, multiplied(joined, 1 / scale)};
      JudgedRows judged = comparison_.assess(piece, aligned.assembly);
      judged.scale = scale;
      tried.emplace_back(std::move(aligned), std::move(judged));
    }
  }
  auto [aligned, judged] = std::ranges::min(tried, {}, error_of);
  for (const auto& [unused, other] : tried) {
    if (scales.contains(judged.scale) && scales.contains(other.scale)) take_passing_rows(other, judged);
  }
  add_cause(scale_cause(piece, aligned.assembly, judged, comparison_, layout_), judged);
  for (size_t i = 0; i < judged.rows.size(); ++i) {
    TapRow& row = judged.rows[i];
    if (row.state != TapState::missing) continue;
    if (std::ranges::all_of(given, [](const RankPiece& each) { return is_all_zero(each.piece.values); }))
      return;
    row.state = TapState::diverged;
    row.note = "only the variant has this gradient";
    judged.ranks[i] = {given.front().rank};
  }
  sink_.add_by_position(pieces, aligned, std::move(judged));
}

}  // namespace lockstep
