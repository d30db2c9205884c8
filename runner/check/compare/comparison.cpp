#include "compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "cases/tap_name.h"

namespace lockstep {
namespace {

std::vector<int> all_holders(const Assembly& assembly) {
  std::set<int> ranks;
  for (const Version& version : assembly.versions) {
    for (const RankRegion& holder : version.holders) ranks.insert(holder.rank);
  }
  return {ranks.begin(), ranks.end()};
}

JudgedRows without_rows(const TapPiece& piece, const Assembly& assembly) {
  return {.are_mapped = !assembly.versions.empty(),
          .is_inferred = assembly.is_inferred,
          .is_partial_sum = assembly.is_partial_sum,
          .doubt = assembly.doubt,
          .dtype = piece.values.dtype()};
}

}  // namespace

Comparison::Comparison(Options options, StoredTaps& reference, StoredTaps* oracle, StoredTaps* jitter)
    : options_(std::move(options)),
      reference_(reference),
      oracle_(oracle),
      jitter_(jitter),
      keys_(reference.notes().keys()),
      steps_(reference.notes().steps, reference.order()) {
  for (const std::string& tap : reference.order()) place_of(tap);
}

size_t Comparison::place_of(const std::string& tap) {
  const auto [entry, is_new] = places_.try_emplace(tap, order_.size());
  if (is_new) order_.push_back(tap);
  return entry->second;
}

std::string Comparison::key_of(const std::string& tap) const {
  const auto found = keys_.find(tap);
  return found == keys_.end() ? "" : found->second;
}

bool Comparison::is_ignored(const std::string& tap) const {
  return is_only_measured(tap) || std::ranges::any_of(options_.check.ignore, [&](const auto& glob) {
           return glob_matches_tap(glob, tap, key_of(tap));
         });
}

JudgedRows Comparison::assess(const TapPiece& piece, const Assembly& assembly) {
  JudgedRows judged = without_rows(piece, assembly);
  const size_t place = place_of(piece.name);
  // Finding the ranks at fault is slow, and only the first divergence needs it.
  bool may_be_first = !is_ignored(piece.name);
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    may_be_first = may_be_first && (diverged_.empty() || Key{place, sample} < diverged_.begin()->first);
    std::vector<int> ranks = all_holders(assembly);
    TapRow& row =
        judged.rows.emplace_back(compare_sample(piece, assembly, sample, may_be_first ? &ranks : nullptr));
    judged.are_mapped = judged.are_mapped && row.state != TapState::unaligned;
    if (is_ignored(piece.name)) row.state = TapState::ignored;
    may_be_first = may_be_first && row.state != TapState::diverged;
    judged.ranks.push_back(row.state == TapState::diverged ? std::move(ranks) : std::vector<int>());
  }
  return judged;
}

std::optional<JudgedRows> Comparison::assess_shards(const ShardedTap& tap, const TapPiece& piece,
                                                    const Assembly& outline) const {
  if (!are_replicas_equal(tap, outline.versions.front())) return std::nullopt;
  JudgedRows judged = without_rows(piece, outline);
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample) {
    std::optional<TapRow> row = pass_by_shards(tap, piece, outline, sample);
    if (!row) return std::nullopt;
    if (is_ignored(piece.name)) row->state = TapState::ignored;
    judged.rows.push_back(std::move(*row));
    judged.ranks.emplace_back();
  }
  return fit(judged.rows).agrees ? std::optional(std::move(judged)) : std::nullopt;
}

void Comparison::enter(const JudgedRows& judged) {
  for (size_t i = 0; i < judged.rows.size(); ++i) {
    const TapRow& row = judged.rows[i];
    const Key key{place_of(row.tap), row.sample};
    if (rows_.contains(key) && (row.state != TapState::diverged || diverged_.contains(key))) continue;
    rows_[key] = row;
    traits_[key] = {judged.is_inferred, judged.is_partial_sum, judged.doubt,       judged.dtype,
                    judged.are_mapped,  judged.has_filler,     judged.is_own_fault};
    // A step goes on without the rounding errors of its inputs.
    if (is_forward(row.tap) && !steps_.is_input(row.tap)) note_shared_rounding(row, judged.dtype);
    suspects_.erase(key);
    if (row.state == TapState::diverged) diverged_.emplace(key, judged.ranks.at(i));
    if (row.state == TapState::pass && judged.is_suspect(i)) suspects_.emplace(key, judged.ranks.at(i));
  }
}

void Comparison::fail(const std::string& tap, int64_t sample, std::string note, int rank) {
  const Key key{places_.at(tap), sample};
  TapRow& row = rows_.at(key);
  if (row.state != TapState::pass) return;
  row.state = TapState::diverged;
  row.note = std::move(note);
  row.figures.relative_error = row.figures.noise_ratio = kNoFigure;
  traits_.at(key).doubt = Doubt::none;
  diverged_.emplace(key, std::vector{rank});
}

bool Comparison::has_diverged(const std::string& tap, Range samples) const {
  const size_t place = places_.at(tap);
  return diverged_.lower_bound({place, samples.begin}) != diverged_.lower_bound({place, samples.end});
}

bool Comparison::has_divergence_as_of(Phase phase) const {
  return !diverged_.empty() && phase_of(order_[diverged_.begin()->first.first]) <= phase;
}

bool Comparison::has_divergence_before(const std::string& tap) const {
  return !diverged_.empty() && diverged_.begin()->first.first < places_.at(tap);
}

bool Comparison::has_row(const std::string& tap, Range samples) const {
  const auto place = places_.find(tap);
  return place != places_.end() &&
         rows_.lower_bound({place->second, samples.begin}) != rows_.lower_bound({place->second, samples.end});
}

Comparison::Fit Comparison::fit(const TapPiece& piece, const Assembly& assembly) const {
  std::vector<TapRow> rows;
  for (int64_t sample = piece.samples.begin; sample < piece.samples.end; ++sample)
    rows.push_back(compare_sample(piece, assembly, sample, nullptr));
  return fit(rows);
}

Comparison::Fit Comparison::fit(const std::vector<TapRow>& rows) const {
  // Even where the reference is too noisy for a verdict, an error this small identifies the right placement.
  const double near = 8 * epsilon();
  Fit fit{true};
  for (const TapRow& row : rows) {
    const double error = std::fmin(row.figures.relative_error, std::numeric_limits<float>::max());
    const bool has_no_verdict = row.state == TapState::inconclusive || row.state == TapState::ignored;
    fit.agrees &= row.state == TapState::pass || (has_no_verdict && error < near);
    fit.error += error;
  }
  return fit;
}

std::vector<TapRow> Comparison::rows() const {
  std::vector<TapRow> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  return rows;
}

}  // namespace lockstep
