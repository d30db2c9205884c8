// The part of TapMatcher that turns an alignment into rows for its Sink.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "align/tap_matcher.h"
#include "core/format.h"
#include "core/tap_key.h"

namespace lockstep {
namespace {

// True if the real rows are in the reference's order, and only their padding may be elsewhere.
bool is_only_shifted(const TapMap& map, const std::vector<ReferenceTap>& references) {
  const auto is_padded = [](const ReferenceTap& each) { return !each.piece.placement.padded.empty(); };
  const auto is_ordered = [](const RowMap::Piece& piece) {
    Indices rows;
    for (size_t i = 0; i < piece.rows.size(); ++i) {
      if (piece.is_certain[i]) rows.push_back(piece.rows[i]);
    }
    return std::ranges::is_sorted(rows);
  };
  return std::ranges::any_of(references, is_padded) && std::ranges::all_of(map.rows.pieces, is_ordered);
}

// True if a piece has all of some reference's rows and channels, but the rows in another order.
bool is_whole_but_reordered(const TapMap& map) {
  if (!map.shapes.has_all_channels(map.axis)) return false;
  const Indices starts = map.reference_starts();
  return std::ranges::any_of(map.rows.pieces, [&](const RowMap::Piece& piece) {
    std::map<size_t, Indices> by_reference;
    for (size_t i = 0; i < piece.rows.size(); ++i) {
      if (piece.is_certain[i]) by_reference[reference_at(starts, piece.rows[i])].push_back(piece.rows[i]);
    }
    return std::ranges::any_of(by_reference, [&](const auto& entry) {
      const auto& [index, rows] = entry;
      return std::ssize(rows) == starts[index + 1] - starts[index] && !std::ranges::is_sorted(rows);
    });
  });
}

// A script's output may have padding. But beside a rank that has all of it, or in a call that has no real
// row, rows that match nothing are wrong. Returns their pieces. Calls before the first real one are a
// warm-up.
std::vector<const TapShapes::Piece*> pieces_with_stray_rows(const TapMap& map) {
  const Indices starts = map.reference_starts();
  const auto is_whole = [&](const RowMap::Piece& piece) {
    if (piece.rows.empty() || std::ranges::count(piece.rows, kUnmapped) > 0) return false;
    const size_t reference = reference_at(starts, piece.rows.front());
    return std::ssize(piece.rows) == starts[reference + 1] - starts[reference];
  };
  std::set<int> whole_calls;
  for (size_t k = 0; k < map.rows.pieces.size(); ++k) {
    if (is_whole(map.rows.pieces[k])) whole_calls.insert(map.shapes.pieces[k].call);
  }
  // Shards of the channels that were joined along the rows look like this.
  const bool is_misjoined =
      !map.shapes.has_all_channels(map.axis) &&
      2 * map.unmapped_rows() >=
          std::transform_reduce(map.rows.pieces.begin(), map.rows.pieces.end(), int64_t{0}, std::plus(),
                                [](const RowMap::Piece& each) { return std::ssize(each.rows); });
  std::vector<const TapShapes::Piece*> stray;
  bool has_begun = std::ranges::any_of(map.shapes.references, &TapShapes::Reference::is_optional);
  for (size_t k = 0; k < map.rows.pieces.size(); ++k) {
    const TapShapes::Piece& piece = map.shapes.pieces[k];
    const bool is_used = map.uses_call(piece.call);
    has_begun |= is_used;
    if (has_begun && std::ranges::count(map.rows.pieces[k].rows, kUnmapped) > 0 &&
        (is_misjoined || !is_used || whole_calls.contains(piece.call)))
      stray.push_back(&piece);
  }
  return stray;
}

}  // namespace

void TapMatcher::check_rows_of_output(const ByValue& found) {
  const TapMap& map = found.alignment.map;
  const std::string& name = found.references.back().piece.name;
  if (!is_output(name) || aligner_.must_be_whole(name) || map.unmapped_rows() == 0 ||
      !comparison_.has_row(name, {0, 1}))
    return;
  const std::vector<const TapShapes::Piece*> stray = pieces_with_stray_rows(map);
  const auto is_all = [&](const RowMap::Piece& piece) {
    return std::ssize(piece.rows) - std::ranges::count(piece.rows, kUnmapped) ==
           map.reference_starts().back();
  };
  if (stray.empty() && std::ranges::all_of(map.rows.pieces, is_all)) comparison_.note_long_output(name);
  if (stray.empty()) {
    comparison_.note_left_out("rows that only the variant has, as padding or a warm-up would",
                              first_call_of(name));
  } else {
    comparison_.fail(
        name, 0,
        fmt::format("the variant's call {} has rows that match none of the reference's", stray.front()->call),
        stray.front()->rank);
  }
}

void TapMatcher::report_by_position(Regular& regular) {
  const Aligned& aligned = regular.aligned;
  const TapPiece& piece = aligned.piece;
  // Only other samples reach this module in the reference, so the engine ran it on filler or on nothing.
  if (!regular.exists() && !is_output(piece.name) &&
      std::ranges::count(calls_.names(piece.name), piece.name) > 0 &&
      calls_.read(piece.name, piece.samples).empty())
    return;
  sink_.add_by_position(
      regular.pieces, aligned,
      regular.rows ? std::move(*regular.rows) : comparison_.assess(aligned.piece, aligned.assembly));
}

std::optional<ShardMap> TapMatcher::shard_map_for(const ByValue& found, const std::string& tap) const {
  if (!found.alignment.is_complete()) return std::nullopt;
  TapPiece batch{tap, found.pieces.front().piece.samples};
  batch.placement.padded =
      aligner_.padded_axes_of(batch, found.references.front().piece.values.shape(), reference_.padding());
  return shard_map_of(found.alignment.map, batch, aligner_.layout());
}

void TapMatcher::add_sample(const ByValue& found, size_t index, const Move& move, MatchedTap& tap) {
  const auto& [piece, is_optional] = found.references[index];
  const JoinedTap& joined = found.alignment.taps[index];
  const bool may_be_first = !comparison_.has_divergence_before(piece.name) &&
                            std::ranges::count(tap.rows.rows, TapState::diverged, &TapRow::state) == 0;
  TapRow row = comparison_.assess(piece, as_assembly(joined)).rows.front();
  if (is_optional && row.state != TapState::diverged) return;
  std::vector<int> ranks;
  if (row.state == TapState::diverged && may_be_first) {
    ranks = value_aligner(found.pieces.front().piece.samples)
                .ranks_at_fault(found.pieces, found.references, found.alignment.map, index);
  } else {
    for (const RankPiece& each : found.pieces) {
      if (std::ranges::count(ranks, each.rank) == 0) ranks.push_back(each.rank);
    }
  }
  if (row.state == TapState::diverged && joined.copies_differ && aligner_.layout().ranks_per_forward() > 1)
    row.note += ", and its replicas differ";
  if (row.state == TapState::pass && joined.missing_rows > 0) {
    row.note = fmt::format("it lacks {} of the reference's", counted(joined.missing_rows, "row"));
    if (tap.rows.doubt != Doubt::none) tap.rows.doubt = Doubt::incomplete;
  } else if (row.state == TapState::pass && move.affects(index)) {
    row.note = move.note;
    if (tap.rows.doubt == Doubt::guessed) tap.rows.doubt = Doubt::moved;
  }
  if (joined.missing_rows == 0 && !is_optional)
    tap.samples.push_back({piece.name, piece.samples, piece.placement, *joined.values});
  tap.rows.rows.push_back(std::move(row));
  tap.rows.ranks.push_back(std::move(ranks));
}

Move TapMatcher::remember_map(const ByValue& found, const Regular* regular) {
  const auto& [pieces, references, alignment] = found;
  const TapPiece& first = pieces.front().piece;
  ValueAligner& aligner = value_aligner(first.samples);
  Move move;
  // Once a fault has spoilt a loop, only the calls before it can show a map.
  if (alignment.fit.agrees ? !alignment.lacks_rows : regular == nullptr && !alignment.agreeing.empty()) {
    const bool is_out_of_order = regular != nullptr && regular->aligned.is_in_place
                                     ? !is_only_shifted(alignment.map, references)
                                     : is_whole_but_reordered(alignment.map);
    move = aligner.accept(first.name, alignment, is_out_of_order);
  }
  if (alignment.with_filler && !alignment.fit.agrees) aligner.allow(first.name, *alignment.with_filler);
  return move;
}

Doubt TapMatcher::doubt_about(const ValueAlignment& alignment, const Regular* regular) const {
  if (alignment.fit.agrees || regular == nullptr || !alignment.is_complete()) return Doubt::guessed;
  // On one rank, a map that comes this close is no guess.
  constexpr double kClose = 0.1;
  const bool is_evident =
      aligner_.layout().ranks_per_forward() == 1 && alignment.fit.error < kClose && regular->is_padding_known;
  const bool is_plain = regular->exists() && regular->aligned.assembly.doubt == Doubt::none;
  return is_evident || is_plain ? Doubt::none : Doubt::guessed;
}

// `regular` is given if the pieces are from one call.
void TapMatcher::report_by_value(const ByValue& found, const Regular* regular) {
  const auto& [pieces, references, alignment] = found;
  const TapPiece& first = pieces.front().piece;
  const Move move = remember_map(found, regular);
  const std::string description = describe(alignment.map, aligner_.layout());
  bool has_stored_pieces = false;
  for (size_t i = 0; i < references.size();) {
    const TapPiece& call = references[i].piece;
    MatchedTap tap{.rank = pieces.front().rank, .first_sample = first.samples.begin};
    tap.rows = {.are_mapped = true,
                .is_inferred = true,
                .is_partial_sum = !alignment.map.summed.empty(),
                .doubt = doubt_about(alignment, regular),
                .dtype = first.values.dtype(),
                .has_filler = alignment.has_filler && alignment.known == nullptr};
    for (; i < references.size() && references[i].piece.name == call.name; ++i) {
      if (alignment.taps[i].values) add_sample(found, i, move, tap);
    }
    if (tap.rows.rows.empty()) continue;
    for (TapRow& row : tap.rows.rows) row.inferred = description;
    tap.shard_map = shard_map_for(found, call.name);
    const bool is_plain =
        std::ranges::all_of(tap.rows.rows, [](const TapRow& row) { return row.note.empty(); });
    if (!is_plain && !std::exchange(has_stored_pieces, true)) tap.pieces = pieces;
    sink_.add_by_value(std::move(tap));
  }
  check_rows_of_output(found);
}

}  // namespace lockstep
