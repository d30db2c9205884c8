#include "align/tap_matcher.h"

#include <algorithm>
#include <set>

#include "core/tap_key.h"

namespace lockstep {
namespace {

// A pipeline stage's copy of a module is left out if another's agrees. This lists the sets of pieces to try.
std::vector<std::vector<RankPiece>> stage_choices(const std::vector<RankPiece>& pieces,
                                                  const Layout& layout) {
  std::vector<std::vector<RankPiece>> choices{pieces};
  const auto add_choice = [&](const auto& keeps) {
    std::set<int> kept_stages;
    for (const auto& [rank, piece] : pieces) {
      if (piece.placement.stage && keeps(rank)) kept_stages.insert(*piece.placement.stage);
    }
    // The ranks of one stage hold replicas or shards, so they stay together.
    std::vector<RankPiece> kept = pieces;
    std::erase_if(kept, [&](const RankPiece& each) {
      return each.piece.placement.stage && !kept_stages.contains(*each.piece.placement.stage);
    });
    if (!kept.empty() && kept.size() < pieces.size()) choices.push_back(std::move(kept));
  };
  add_choice([](int /*rank*/) { return false; });
  if (choices.size() > 1 || !pieces.front().piece.placement.stage) return choices;
  for (const NamedAxis& axis : forward_axes(layout)) {
    for (int index = axis.degree; index-- > 0;)
      add_choice([&](int rank) { return layout.index_along(axis.name, rank) == index; });
  }
  return choices;
}

void note_move(const Move& move, const std::vector<RankPiece>& pieces, JudgedRows& judged) {
  if (!move.is_moved) return;
  judged.doubt = Doubt::moved;
  for (size_t i = 0; i < judged.rows.size(); ++i) {
    judged.rows[i].note = move.note;
    std::ranges::transform(pieces, std::back_inserter(judged.ranks[i]), &RankPiece::rank);
  }
}

}  // namespace

// A regular placement has room for neither filler nor missing rows. So a map with those is an excuse for
// wrong rows, unless the shapes fit only by chance, as those of an expert's tokens may.
bool TapMatcher::Regular::allows(const ValueAlignment& found) const {
  constexpr double kUnrelatedError = 0.5;
  // Wrong labels are often right ones in another order.
  if (aligned.is_in_place && found.known == nullptr && epsilon_of(aligned.piece.values.dtype()) == 0)
    return false;
  if (!exists() || (found.is_complete() && (!found.has_filler || aligned.has_filler))) return true;
  if (found.known != nullptr && found.is_complete()) return true;
  const auto samples = static_cast<double>(aligned.piece.samples.size());
  return found.fit.agrees && !found.lacks_taps && (!found.lacks_rows || !is_padding_known) &&
         fit.error > kUnrelatedError * samples;
}

TapMatcher::TapMatcher(const Aligner& aligner, StoredTaps& reference, Comparison& comparison, Sink& sink,
                       std::filesystem::path temporary_folder, size_t budget_bytes)
    : aligner_(aligner),
      reference_(reference),
      comparison_(comparison),
      sink_(sink),
      budget_bytes_(budget_bytes),
      calls_(reference, aligner, comparison),
      pending_(std::move(temporary_folder)) {}

void TapMatcher::add(const Pieces& pieces) {
  const TapPiece& first = pieces.front().piece;
  // An engine may call an expert that has no tokens, and an early stage may return its activations in any
  // form.
  const auto is_no_result = [](const RankPiece& each) {
    return is_output(each.piece.name) ? each.piece.placement.stage.has_value()
                                      : each.piece.values.size() == 0;
  };
  if (calls_.names(first.name).empty() && std::ranges::all_of(pieces, is_no_result)) return;
  enter_batch_of(first.samples);
  const bool is_whole = std::ssize(pieces) == aligner_.layout().ranks_per_forward();
  // The taps of modules that only some ranks have may arrive after the output.
  const bool may_be_early = is_output(first.name) && pieces.size() > 1;
  if (pending_.taps().empty() && is_whole && !may_be_early && calls_.names(first.name).size() <= 1 &&
      !comparison_.has_row(first.name, first.samples)) {
    Regular regular = as_regular(pieces);
    if (settle_by_position(regular)) return;
  }
  pending_.add(pieces);
  release_until(budget_bytes_);
}

bool TapMatcher::add_shards(const ShardedTap& tap) {
  const TapPiece& first = tap.pieces.front().piece;
  enter_batch_of(first.samples);
  if (std::ssize(tap.pieces) != aligner_.layout().ranks_per_forward() || is_output(first.name) ||
      aligner_.must_be_whole(first.name) || expects_mismatch(first.name) || !may_skip_waiting(tap) ||
      comparison_.has_row(first.name, first.samples))
    return false;
  const std::optional<Array> expected = reference_.mapped_tap(first.samples.begin, first.name, false);
  if (!expected) return false;
  Aligned aligned;
  std::optional<JudgedRows> judged;
  const auto agrees = [&](Aligned outline) {
    aligned = std::move(outline);
    // A tensor that all samples share may belong to the whole batch.
    if (first.samples.size() > 1 && !aligned.piece.placement.sample_axis) return false;
    judged = comparison_.assess_shards(tap, aligned.piece, aligned.assembly);
    return judged.has_value();
  };
  ValueAligner& maps = value_aligner(first.samples);
  const bool is_stated = aligner_.is_by_position(tap.pieces);
  const std::optional<bool> by_known_map =
      is_stated ? std::nullopt : maps.try_known_map(tap, expected->shape(), reference_.padding(), agrees);
  if (by_known_map == false) return false;
  if (!by_known_map.has_value()) {
    std::optional<Aligned> regular = aligner_.outline(tap.pieces, expected->shape(), reference_.padding());
    if (!regular || !agrees(std::move(*regular))) return false;
    const std::optional<Move> move = is_stated ? Move() : maps.accept_shards(tap, judged.value().rows);
    if (!move) return false;
    note_move(*move, tap.pieces, judged.value());
  }
  aligned.fetch = tap.fetch;
  sink_.add_by_position(tap.pieces, aligned, std::move(judged).value());
  return true;
}

// A tap that would wait may be compared at once only if the budget would force that anyway. The taps before
// it are then tried first.
bool TapMatcher::may_skip_waiting(const ShardedTap& tap) {
  if (pending_.taps().empty() && calls_.names(tap.pieces.front().piece.name).size() <= 1) return true;
  if (is_over_budget_) release_until(0);
  return is_over_budget_;
}

void TapMatcher::enter_batch_of(Range samples) {
  const int64_t batch = aligner_.batch_of(samples).begin;
  if (batch != batch_) flush();
  batch_ = batch;
}

void TapMatcher::release_until(size_t bytes) {
  while (pending_.bytes_in_memory() > bytes) {
    is_over_budget_ = true;
    PendingTaps::Tap& oldest = pending_.oldest_in_memory();
    oldest.is_settled = oldest.is_settled || settle(oldest, false);
    pending_.release_oldest();
  }
}

void TapMatcher::flush() {
  std::erase_if(pending_.taps(), [](const PendingTaps::Tap& tap) { return tap.pieces.empty(); });
  std::map<const PendingTaps::Tap*, size_t> places;
  for (const PendingTaps::Tap& tap : pending_.taps()) {
    // A call that the reference lacks comes with the last that it has.
    const std::vector<std::string>& calls = calls_.names(tap.first().name);
    const auto call_of = [](const std::string& name) { return TapKey::parse(name).call; };
    const auto same = std::ranges::lower_bound(calls, call_of(tap.first().name), {}, call_of);
    places[&tap] = comparison_.place_of(calls.empty() ? tap.first().name : *std::min(same, calls.end() - 1));
  }
  pending_.taps().sort([&](const auto& a, const auto& b) { return places.at(&a) < places.at(&b); });
  for (PendingTaps::Tap& tap : pending_.taps()) {
    if (!tap.is_settled) pending_.module_of(tap).bytes_tried = 0;
  }
  for (PendingTaps::Tap& tap : pending_.taps()) tap.is_settled = tap.is_settled || settle(tap, true);
  for (const PendingTaps::Tap& tap : pending_.taps()) settle_equal_calls(tap);
  pending_.clear();
  is_over_budget_ = false;
  flushed_aligners_ = std::exchange(value_aligners_, {});
  failed_searches_ = 0;
}

bool TapMatcher::settle(PendingTaps::Tap& tap, bool is_final) {
  const Pieces pieces = pending_.load(tap);
  const TapPiece& first = pieces.front().piece;
  PendingTaps::Module& module = pending_.module_of(tap);
  const bool is_whole = std::ssize(pieces) == aligner_.layout().ranks_per_forward();
  // More copies of a tap that has been compared, or a call that is not the reference's of that number.
  if (!aligner_.must_be_whole(first.name) && comparison_.has_row(first.name, first.samples))
    return settle_module(module, nullptr, is_final) || is_final;

  Regular regular = as_regular(pieces);
  if (!is_final && !is_whole && !regular.fit.agrees && aligner_.is_by_position(pieces)) return false;
  return settle_by_position(regular) || settle_by_value(module, pieces, regular, is_final);
}

bool TapMatcher::settle_by_value(PendingTaps::Module& module, const Pieces& pieces, Regular& regular,
                                 bool is_final) {
  const TapPiece& first = pieces.front().piece;
  const bool is_whole = std::ssize(pieces) == aligner_.layout().ranks_per_forward();
  const bool is_only_call = module.calls.size() == 1 && calls_.names(first.name) == std::vector{first.name};
  const bool is_same_call = is_only_call || are_called_alike(module);
  const std::optional<ByValue> alone =
      by_value(pieces, calls_.read(first.name, first.samples), regular.exists());
  const bool agrees = alone && alone->alignment.fit.agrees;
  if (agrees) {
    const ValueAlignment& found = alone->alignment;
    // Rows that are left over may belong to another call of the reference, and missing ones may be in another
    // call of the variant. The samples of one micro-batch need not wait for the next.
    const bool uses_all = found.map.unmapped_rows() == 0;
    const bool is_done = found.is_complete() ? is_same_call || uses_all : is_final && is_only_call;
    if ((is_done && regular.allows(found)) || (!is_final && uses_all && !found.lacks_rows)) {
      report_by_value(*alone, &regular);
      return true;
    }
  }
  const bool can_stand_alone =
      is_same_call && (regular.exists() || (alone && alone->alignment.is_complete()));
  if (!is_only_call && !stays_in_its_call(regular, alone, can_stand_alone) &&
      settle_module(module, can_stand_alone ? &regular : nullptr, is_final))
    return true;
  // Wrong values do not become right by waiting, and after a fault most taps have them.
  const bool is_wrong = is_whole && !agrees && (is_only_call || expects_mismatch(first.name)) &&
                        (regular.exists() || (alone && alone->alignment.known != nullptr));
  if (!is_final && !is_wrong) return false;
  settle_mismatch(regular, alone);
  return true;
}

// With `regular`, the calls can also be measured one by one, so they are settled here only if they all agree.
bool TapMatcher::settle_module(PendingTaps::Module& module, const Regular* regular, bool is_final) {
  // Trying again only at twice the size keeps the total cost linear.
  if (module.bytes < 2 * module.bytes_tried) return false;
  module.bytes_tried = module.bytes;
  const std::optional<ByValue> found = all_calls_by_value(module, is_final);

  const bool agrees = found && found->alignment.fit.agrees;
  if (!is_final) {
    if (!agrees || found->alignment.lacks_rows ||
        (found->alignment.has_filler && found->alignment.lacks_taps))
      return false;
  } else if (regular != nullptr && !(agrees && regular->allows(found->alignment))) {
    return false;
  }
  if (found) report_by_value(*found, nullptr);
  for (const auto& [call, tap] : module.calls) {
    // A call that has no row in the reference is listed as one that only the variant makes.
    const bool is_used = found && found->alignment.map.uses_call(call);
    if (!std::exchange(tap->is_settled, true) && !is_used &&
        !comparison_.has_row(tap->first().name, tap->first().samples)) {
      Regular unaligned{pending_.load(*tap)};
      unaligned.aligned = {unaligned.pieces.front().piece,
                           {{}, "its rows are in none of the reference's calls"}};
      report_by_position(unaligned);
    }
  }
  return true;
}

// One call may stand for several of the reference's that are equal, as those of two guidance branches can be.
void TapMatcher::settle_equal_calls(const PendingTaps::Tap& tap) {
  const PendingTaps::Module& module = pending_.module_of(tap);
  const auto is_compared = [&](const std::string& call) {
    return comparison_.has_row(call, tap.first().samples);
  };
  if (&tap != module.calls.begin()->second || module.bytes_tried > 0 ||
      aligner_.must_be_whole(tap.first().name) ||
      std::ranges::all_of(calls_.names(tap.first().name), is_compared))
    return;
  const std::optional<ByValue> found = all_calls_by_value(module, true);
  if (found && found->alignment.fit.agrees && !found->alignment.lacks_rows) report_by_value(*found, nullptr);
}

std::optional<TapMatcher::ByValue> TapMatcher::all_calls_by_value(const PendingTaps::Module& module,
                                                                  bool is_final) {
  Pieces pieces;
  for (const auto& [call, tap] : module.calls)
    std::ranges::move(pending_.load(*tap), std::back_inserter(pieces));
  return by_value(pieces, calls_.read_all(pieces.front().piece, budget_bytes_ + (2 * module.bytes), is_final),
                  false);
}

bool TapMatcher::settle_by_position(Regular& regular) {
  const TapPiece& first = regular.pieces.front().piece;
  const bool is_known = !calls_.names(first.name).empty();
  if (is_known && !regular.fit.agrees && !aligner_.is_by_position(regular.pieces)) return false;
  if (!regular.fit.agrees && is_result_part(first.name) && aligner_.must_be_whole(first.name) &&
      settle_sharded_result(regular))
    return true;
  if (regular.fit.agrees && !regular.aligned.assembly.is_partial_sum &&
      !aligner_.is_by_position(regular.pieces) && !is_output(first.name)) {
    JudgedRows& judged = regular.rows.value();
    const Move move = value_aligner(first.samples).accept_regular(regular.pieces, judged.rows, [&] {
      return calls_.read(first.name, first.samples);
    });
    note_move(move, regular.pieces, judged);
  }
  report_by_position(regular);
  return true;
}

// A cache in the result may be sharded in any way, but each rank must have its part of it in order.
bool TapMatcher::settle_sharded_result(const Regular& regular) {
  const TapPiece& first = regular.pieces.front().piece;
  const auto is_unknown = [](const MeshAxis& each) { return each.spread.kind == Spread::Kind::unknown; };
  if (std::ranges::none_of(aligner_.known_mesh(regular.pieces), is_unknown)) return false;
  const std::optional<ByValue> found =
      by_value(regular.pieces, calls_.read(first.name, first.samples), false);
  if (!found || !found->alignment.fit.agrees || !found->alignment.map.summed.empty()) return false;
  const std::optional<ShardMap> shards = shard_map_for(*found, first.name);
  const auto is_ordered_shard = [&](const RankRegion& holder) {
    return holder.region != whole_region(shards->shape) &&
           std::ranges::all_of(holder.region, [](const std::vector<Range>& ranges) {
             return std::ranges::is_sorted(ranges, {}, &Range::begin);
           });
  };
  if (!shards || found->alignment.has_filler || !std::ranges::all_of(shards->holders, is_ordered_shard))
    return false;
  report_by_value(*found, nullptr);
  return true;
}

void TapMatcher::settle_mismatch(Regular& regular, const std::optional<ByValue>& alone) {
  if (alone) {
    const ValueAlignment& found = alone->alignment;
    // A map that was fitted to the wrong values is bound to be a little closer.
    const bool is_closer = found.fit.error < regular.fit.error / (found.known == nullptr ? 2 : 1);
    if (regular.allows(found) && (is_closer || !regular.exists())) {
      report_by_value(*alone, &regular);
      return;
    }
    // Its shapes may fit by chance, as those of an expert's tokens do.
    if (found.fit.agrees && !regular.aligned.is_in_place) regular.set_guessed();
  }
  report_by_position(regular);
}

TapMatcher::Regular TapMatcher::as_regular(const Pieces& pieces) {
  const std::vector<Pieces> choices = stage_choices(pieces, aligner_.layout());
  Regular best;
  for (const Pieces& choice : choices) {
    Regular regular{choice, aligner_.infer(choice, reference_, comparison_)};
    regular.is_padding_known = aligner_.is_padding_known(choice.front().piece.name, reference_.padding());
    regular.fit = regular.aligned.fit.value_or(Comparison::Fit{regular.exists(), HUGE_VAL});
    if (regular.fit.agrees) {
      regular.rows = comparison_.assess(regular.aligned.piece, regular.aligned.assembly);
      regular.fit = comparison_.fit(regular.rows->rows);
    }
    if (regular.fit.agrees) return regular;
    if (best.pieces.empty() || regular.fit.error < best.fit.error) best = std::move(regular);
  }
  if (choices.size() > 1 && !is_output(pieces.front().piece.name)) best.set_guessed();
  return best;
}

std::optional<TapMatcher::ByValue> TapMatcher::by_value(const Pieces& pieces,
                                                        std::vector<ReferenceTap> references,
                                                        bool has_guess) {
  constexpr int64_t kLargeTap = int64_t{1} << 20;
  constexpr int kMaxFailedSearches = 4;
  if (references.empty()) return std::nullopt;
  const bool is_large = pieces.front().piece.values.size() > kLargeTap;
  // Most taps after a fault are wrong, and searching them all would only take time.
  const bool may_search = !is_large || !has_guess || failed_searches_ < kMaxFailedSearches;
  std::optional<ByValue> best;
  for (Pieces& choice : stage_choices(pieces, aligner_.layout())) {
    std::optional<ValueAlignment> found =
        value_aligner(pieces.front().piece.samples).align(choice, references, may_search);
    if (found && (!best || found->fit.agrees || found->fit.error < best->alignment.fit.error))
      best = {std::move(choice), {}, std::move(*found)};
    if (best && best->alignment.fit.agrees) break;
  }
  const bool agrees = best && best->alignment.fit.agrees;
  const bool follows_fault = expects_mismatch(pieces.front().piece.name);
  failed_searches_ = agrees ? 0 : failed_searches_ + (is_large && follows_fault ? 1 : 0);
  if (best) best->references = std::move(references);
  return best;
}

// True if each rank that has the module has made the reference's calls, as far as they are not compared yet.
bool TapMatcher::are_called_alike(const PendingTaps::Module& module) const {
  const PendingTaps::Tap& first = *module.calls.begin()->second;
  // In a loop, ranks that share out the calls number them as the reference does.
  const auto has_same_ranks = [&](const PendingTaps::Tap& tap) {
    return !reference_.notes().steps.is_null() ||
           std::ranges::equal(tap.pieces, first.pieces, {}, &RankPiece::rank, &RankPiece::rank);
  };
  size_t waiting = 0;
  for (const std::string& name : calls_.names(first.first().name)) {
    const auto call = module.calls.find(TapKey::parse(name).call);
    if (call == module.calls.end() ? !comparison_.has_row(name, first.first().samples)
                                   : !has_same_ranks(*call->second))
      return false;
    waiting += call == module.calls.end() ? 0 : 1;
  }
  return waiting == module.calls.size();
}

// Steps may not swap their timesteps, and what a cache reuses must not be measured against its own source.
bool TapMatcher::stays_in_its_call(const Regular& regular, const std::optional<ByValue>& alone,
                                   bool can_stand_alone) const {
  const TapPiece& first = regular.pieces.front().piece;
  if (comparison_.is_only_measured(first.name))
    return regular.exists() || (alone && alone->alignment.map.unmapped_rows() == 0);
  return can_stand_alone && comparison_.is_timestep(first.name, first.samples.begin);
}

bool TapMatcher::expects_mismatch(const std::string& tap) const {
  return comparison_.has_divergence_as_of(phase_of(tap)) || comparison_.is_only_measured(tap);
}

ValueAligner& TapMatcher::value_aligner(Range samples) {
  return value_aligners_.try_emplace(samples.begin, aligner_, comparison_).first->second;
}

}  // namespace lockstep
