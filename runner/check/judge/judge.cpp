#include "judge/judge.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include <fmt/format.h>
#include <utility>
#include "cases/patch_precision.h"
#include "cases/tap_name.h"
#include "compare/array_math.h"
#include "compare/batch_shapes.h"
#include "core/suggestions.h"
#include "inputs/warm_up.h"
#include "judge/reference_sink.h"

namespace lockstep {

Judge::Options judge_options(const Case& test_case, const Cell& cell, bool repeats_reference) {
  Check check = test_case.patches.at(cell.patch).check;
  const std::optional<ErrorBudget>& budget = test_case.patches.at(cell.patch).approximate;
  if (repeats_reference) check.rule = Rule::bitwise;
  const Precisions precisions = precisions_of(test_case, cell);
  std::vector<std::string> compiled;
  for (const std::string& patch : {cell.patch, test_case.reference.patch})
    std::ranges::transform(test_case.patches.at(patch).compile, std::back_inserter(compiled),
                           &Located<std::string>::value);
  return {{.check = check,
           .dtype = precisions.reference,
           .samples = samples_run(test_case, cell),
           .tap_globs = tap_globs_of(test_case),
           .calls_may_differ = test_case.model.is_python() || test_case.reference.model,
           .variant_dtype = precisions.variant,
           .compiled = std::move(compiled),
           .is_other_model = test_case.reference.model.has_value(),
           .trimmed = cell.trim ? test_case.presets.at(cell.preset).dims : std::vector<Dim>(),
           .matches_calls = test_case.model.is_python(),
           .budget = budget},
          cell.layout,
          aligner_for(test_case, cell),
          check.warm_up && !budget ? std::min(cell.batch, test_case.samples) : 0,
          aligner_for(test_case, cell, warm_up_shift(test_case)),
          cell.patch != test_case.reference.patch || cell.layout.ranks() > 1 || test_case.reference.model,
          test_case.has_step()};
}

Judge::Judge(Options options, Sources sources, TapWriter& writer, BatchReference batch_reference)
    : ranks_per_forward_(options.layout.ranks_per_forward()),
      is_data_parallel_(options.layout.batch_shards() > 1),
      aligner_(options.aligner),
      sources_(std::move(sources)),
      batch_reference_(std::move(batch_reference)),
      writer_(writer),
      comparison_(options.comparison, *sources_.reference, sources_.oracle.get(), sources_.jitter.get()),
      may_change_layout_(options.may_change_layout),
      has_step_(options.has_step),
      no_file_({.layout = options.layout}) {
  if (aligner_) {
    aligner_->use_keys(sources_.reference->notes().keys());
    if (const auto& script = sources_.reference->notes().script) aligner_->use_own_taps(script->own_taps);
    matcher_.emplace(*aligner_, *sources_.reference, comparison_, static_cast<TapMatcher::Sink&>(*this),
                     writer.folder());
    if (!sources_.reference->notes().backward.outputs.empty()) {
      gradients_.emplace(*aligner_, *sources_.reference, comparison_, static_cast<TapMatcher::Sink&>(*this),
                         writer.folder(), options.has_step);
    }
  }
  if (options.warm_up_samples == 0 || !sources_.reference->notes().has_warm_up) return;
  const auto warm_up_of = [](const std::shared_ptr<StoredTaps>& run) {
    return run ? std::make_shared<WarmUpTaps>(*run) : nullptr;
  };
  options.comparison.samples = std::exchange(options.warm_up_samples, 0);
  options.comparison.is_warm_up = true;
  options.aligner = options.warm_up_aligner;
  options.may_change_layout = false;
  warm_up_ = std::make_unique<Judge>(
      std::move(options),
      Sources{warm_up_of(sources_.reference), warm_up_of(sources_.oracle), warm_up_of(sources_.jitter)},
      no_file_, batch_reference_);
}

void Judge::add(const std::vector<RankPiece>& pieces) {
  if (gradients_ && !is_forward(pieces.front().piece.name)) {
    gradients_->add(pieces);
    return;
  }
  if (matcher_) {
    if (!sources_.reference->notes().script || !add_loss_of_ranks(pieces)) matcher_->add(pieces);
    return;
  }
  const Aligned aligned = assemble_declared(pieces, ranks_per_forward_);
  record_and_store(pieces, aligned, comparison_.assess(aligned.piece, aligned.assembly));
}

bool Judge::add_shards(const ShardedTap& tap) {
  if (is_forward(tap.pieces.front().piece.name)) return matcher_.value().add_shards(tap);
  return gradients_ && gradients_->add_shards(tap);
}

// Each rank of a script may have the loss of its own data. Returns false if the pieces are nothing like that.
bool Judge::add_loss_of_ranks(const std::vector<RankPiece>& pieces) {
  const TapPiece& first = pieces.front().piece;
  const auto is_number = [](const Array& values) {
    return values.size() == 1 && is_floating(values.dtype());
  };
  if (pieces.size() == 1 || !is_number(first.values) || aligner_->is_by_position(pieces)) return false;
  const std::optional<Array> expected = sources_.reference->tap(0, first.name);
  if (!expected || !is_number(*expected)) return false;
  const auto alone = [&](const Array& values) {
    return aligner_->as_declared({{0, {first.name, first.samples, {}, values.reshaped(expected->shape())}}});
  };
  const auto agrees = [&](const Aligned& each) { return comparison_.fit(each.piece, each.assembly).agrees; };
  std::vector<double> losses;
  for (const auto& [rank, piece] : pieces) {
    // If one rank has the reference's value, they are replicas.
    if (!is_number(piece.values) || agrees(alone(piece.values))) return false;
    losses.push_back(summarise(piece.values).sum);
  }
  const auto [least, most] = std::ranges::minmax(losses);
  const double whole = summarise(*expected).sum;
  if (const bool may_be_mean = least < whole && whole < most; !may_be_mean) return false;
  const Array mean(DType::float64, {});
  mean.as<double>()[0] = std::reduce(losses.begin(), losses.end()) / static_cast<double>(losses.size());
  const Aligned aligned = alone(mean.cast(first.values.dtype()));
  JudgedRows judged = comparison_.assess(aligned.piece, aligned.assembly);
  if (TapRow& row = judged.rows.front(); row.state == TapState::diverged) {
    row.state = TapState::unaligned;
    row.note = "it is not the mean of the ranks' own losses, but might be a weighted one";
  }
  record_and_store(pieces, aligned, std::move(judged));
  return true;
}

void Judge::finish_backward(Range batch) {
  matcher_.value().flush();
  gradients_.value().flush(batch, *matcher_);
}

void Judge::add_by_value(MatchedTap tap) {
  comparison_.enter(tap.rows);
  const std::string name = tap.rows.rows.front().tap;
  if (tap.shard_map) shard_maps_.add(name, *tap.shard_map);
  writer_.offer(
      [this, samples = std::move(tap.samples), pieces = std::move(tap.pieces)] {
        for (const TapPiece& sample : samples) writer_.add_tap(sample);
        writer_.add_rank_pieces(pieces);
      },
      {tap.rank, tap.first_sample}, is_output(name), may_diverge_first(tap.rows));
}

// Compares the samples of a batch one by one, if they are not simply stacked.
bool Judge::add_by_sample(const std::vector<RankPiece>& pieces, const Aligned& aligned, bool differs) {
  StoredTaps& reference = *sources_.reference;
  const auto samples = differs ? split_by_sample(pieces, aligned, *aligner_, reference, comparison_)
                               : std::vector<std::vector<RankPiece>>();
  const bool is_first_forward =
      unconfirmed_layouts_.empty() || unconfirmed_layouts_.front().samples == aligned.piece.samples;
  if (may_change_layout_ && is_first_forward && is_output(aligned.piece.name) &&
      !aligned.assembly.versions.empty() && (!samples.empty() || has_unusual_sample_axis(aligned))) {
    unconfirmed_layouts_.push_back(
        {aligned.piece.name, aligned.piece.samples, {}, aligned.assembly.versions.front().whole});
  }
  int64_t unused = pieces.front().piece.values.size();
  for (const std::vector<RankPiece>& sample : samples) {
    unused -= sample.front().piece.values.size();
    const Aligned alone = aligner_->infer(sample, reference, comparison_);
    add_by_position(sample, alone, comparison_.assess(alone.piece, alone.assembly));
  }
  if (!samples.empty() && unused > 0) comparison_.note_padding();
  return !samples.empty();
}

void Judge::add_by_position(const std::vector<RankPiece>& pieces, const Aligned& aligned, JudgedRows judged) {
  if (!is_forward(aligned.piece.name) || aligned.fetch) {
    record_and_store(pieces, aligned, std::move(judged));
    return;
  }
  const bool differs = std::ranges::any_of(judged.rows, [](const TapRow& row) {
    return row.state == TapState::diverged || row.state == TapState::unaligned;
  });
  if (judged.rows.size() > 1 && aligner_->is_by_position(pieces) && add_by_sample(pieces, aligned, differs))
    return;
  // Under dp, a forward of one sample may also return a value that is reduced over all ranks.
  const bool may_be_reduced = is_data_parallel_ && differs && may_be_reduced_over_ranks(aligned.piece);
  // A loss over pairs of samples is the same for each sample alone, and may wrongly be so for the batch too.
  const bool may_be_loss =
      may_change_layout_ && is_output(aligned.piece.name) && epsilon_of(judged.dtype) > 0;
  if (batch_reference_ && (judged.rows.size() > 1 || may_be_reduced) &&
      belongs_to_whole_batch(aligned, *sources_.reference, differs || may_be_loss) &&
      !(is_output(aligned.piece.name) && holds_one_sample(judged))) {
    batch_taps_[aligned.piece.samples.begin].push_back({pieces, aligned, std::move(judged)});
    return;
  }
  record_and_store(pieces, aligned, std::move(judged));
}

void Judge::add_warm_up(const std::vector<RankPiece>& pieces) { warm_up_->add(pieces); }

// Returns the tap's rows against `batch`, a reference of `samples`, or nothing if that lacks the tap.
std::optional<JudgedRows> Judge::compare_with_batch(const BatchTap& tap, const Sources& batch,
                                                    Range samples) {
  if (!batch.reference || !batch.reference->tap(samples.begin, tap.aligned.piece.name)) return std::nullopt;
  std::vector<RankPiece> as_one = tap.pieces;
  for (RankPiece& each : as_one) each.piece.samples = {samples.begin, samples.begin + 1};
  Comparison comparison(comparison_.options(), *batch.reference, batch.oracle.get(), batch.jitter.get());
  const Aligned aligned = aligner_->infer(as_one, *batch.reference, comparison);
  JudgedRows judged = comparison.assess(aligned.piece, aligned.assembly);
  TapRow row = judged.rows.front();
  if (!row.note.empty()) row.note += ", against a reference of the same batch";
  judged.ranks.assign(tap.rows.rows.size(), std::vector(judged.ranks.front()));
  judged.rows.clear();
  for (const TapRow& own : tap.rows.rows) judged.rows.emplace_back(row).sample = own.sample;
  // No sample of the stored reference corresponds to it.
  judged.are_mapped = false;
  return judged;
}

// Returns rows only if the tap, or one of its reductions, agrees with the reference on the samples of all
// ranks.
std::optional<JudgedRows> Judge::match_all_ranks(const BatchTap& tap, const Sources& batch, Range samples) {
  std::vector<BatchTap> forms{tap};
  for (const RankPiece& reduced : tap.reduced) forms.push_back({{reduced}, tap.aligned, tap.rows});
  for (const BatchTap& form : forms) {
    std::optional<JudgedRows> judged = compare_with_batch(form, batch, samples);
    if (judged && judged->rows.front().state == TapState::pass) return judged;
  }
  return std::nullopt;
}

// The taps are all from one forward. Under dp they may belong to its own samples or to those of all ranks.
void Judge::compare_batch_taps(std::vector<BatchTap> taps) {
  const Range own = taps.front().aligned.piece.samples;
  const Range all = aligner_->batch_of(own);
  for (const Range samples : own == all ? std::vector{own} : std::vector{own, all}) {
    BatchRequest request{samples, {}, comparison_.options().is_warm_up};
    for (const BatchTap& tap : taps) {
      if (samples == own || tap.rows.rows.front().state != TapState::pass)
        request.taps.insert(tap.aligned.piece.name);
    }
    if (samples.size() == 1 || request.taps.empty()) continue;
    const Sources batch = batch_reference_(request);
    for (BatchTap& tap : taps) {
      std::optional<JudgedRows> judged =
          samples == own ? compare_with_batch(tap, batch, samples) : match_all_ranks(tap, batch, samples);
      if (!judged) continue;
      if (is_constant(tap.aligned.piece.name, samples, *sources_.reference, *batch.reference)) continue;
      tap.rows = std::move(*judged);
      whole_batch_taps_.insert(tap.aligned.piece.name);
    }
  }
  for (BatchTap& tap : taps) record_and_store(tap.pieces, tap.aligned, std::move(tap.rows));
}

// A step may return just its rank's share of the loss, or its rank's mean.
void Judge::reduce_step_results() {
  std::map<std::pair<int64_t, std::string>, std::vector<BatchTap*>> by_batch;
  for (auto& [sample, taps] : batch_taps_) {
    for (BatchTap& tap : taps) {
      const TapPiece& piece = tap.aligned.piece;
      if (is_output(piece.name) && piece.values.size() == 1 && tap.aligned.assembly.versions.size() == 1)
        by_batch[{aligner_->batch_of(piece.samples).begin, piece.name}].push_back(&tap);
    }
  }
  for (const auto& [key, taps] : by_batch) {
    std::vector<RankPiece> terms;
    std::vector<size_t> all;
    for (const BatchTap* tap : taps) {
      all.push_back(terms.size());
      terms.push_back({0, {.values = tap->aligned.assembly.versions.front().whole}});
    }
    // Equal values are already reduced. In half precision they may be equal by chance.
    const Array& first = terms.front().piece.values;
    const auto is_same = [&](const RankPiece& each) { return same_bits(each.piece.values, first); };
    if (!is_half(first.dtype()) && std::ranges::all_of(terms, is_same)) continue;
    const Array sum = sum_of(terms, all);
    for (BatchTap* tap : taps) {
      for (const double factor : {1.0, 1 / static_cast<double>(taps.size())})
        tap->reduced.emplace_back(tap->pieces.front()).piece.values = multiplied(sum, factor);
    }
  }
}

void Judge::check_batch_layouts() {
  if (!batch_reference_ || unconfirmed_layouts_.empty()) return;
  BatchRequest request{.samples = unconfirmed_layouts_.front().samples, .is_for_layout = true};
  for (const TapPiece& output : unconfirmed_layouts_) request.taps.insert(output.name);
  const Sources batch = batch_reference_(request);
  for (const TapPiece& output : std::exchange(unconfirmed_layouts_, {})) {
    const std::optional<Array> expected =
        batch.reference ? batch.reference->tap(output.samples.begin, output.name) : std::nullopt;
    const std::string problem = expected ? batch_layout_problem(output, *expected, aligner_->for_one_rank(),
                                                                *sources_.reference, comparison_)
                                         : "";
    if (!problem.empty()) comparison_.fail(output.name, output.samples.begin, problem);
  }
}

TapResult Judge::compare(const std::vector<RankPiece>& pieces) {
  const Aligned aligned = assemble_declared(pieces, ranks_per_forward_);
  return record(aligned, comparison_.assess(aligned.piece, aligned.assembly));
}

TapResult Judge::record(const Aligned& aligned, JudgedRows rows) {
  TapResult result{std::move(rows)};
  accept(result);
  if (result.rows.are_mapped) {
    result.shard_map = ShardMap::of(aligned.piece, aligned.assembly, aligned.later_terms);
    result.shard_map->scale = result.rows.scale;
  }
  return result;
}

void Judge::record_and_store(const std::vector<RankPiece>& pieces, const Aligned& aligned, JudgedRows rows) {
  const TapResult result = record(aligned, std::move(rows));
  offer_to_store(result, pieces.front().rank, storing(pieces, aligned, result.rows.are_mapped));
}

void Judge::offer_to_store(const TapResult& result, int rank, std::function<void()> store) {
  const TapRow& row = result.rows.rows.front();
  if (result.shard_map) shard_maps_.add(row.tap, *result.shard_map);
  writer_.offer(std::move(store), {rank, row.sample}, is_output(row.tap), may_diverge_first(result.rows));
}

void Judge::store(const std::vector<RankPiece>& pieces, bool is_mapped) {
  storing(pieces, is_mapped ? assemble_declared(pieces, ranks_per_forward_) : Aligned(), is_mapped)();
}

// The result keeps alive only the tensors that it will write.
std::function<void()> Judge::storing(const std::vector<RankPiece>& pieces, const Aligned& aligned,
                                     bool is_mapped) {
  const TapPiece& piece = aligned.piece;
  if (aligned.fetch) {
    return [this, aligned] {
      TapPiece whole = aligned.piece;
      const Version& outline = aligned.assembly.versions.front();
      whole.values = assemble_outline(aligned.fetch(), whole.placement, outline).versions.at(0).whole;
      writer_.add_tap(whole);
    };
  }
  const Assembly& assembly = aligned.assembly;
  std::optional<TapPiece> whole;
  if (is_mapped) whole = {piece.name, piece.samples, piece.placement, assembly.versions.at(0).whole};
  // Each rank's piece is stored too, unless it can be recovered from the whole tensor.
  const bool needs_pieces = !is_mapped || assembly.versions.size() != 1 ||
                            (assembly.is_inferred && comparison_.has_diverged(piece.name, piece.samples));
  return [this, whole = std::move(whole), own = needs_pieces ? pieces : std::vector<RankPiece>()] {
    if (whole) writer_.add_tap(*whole);
    writer_.add_rank_pieces(own);
  };
}

// A divergence under an inferred placement may be dismissed later, so the first under a known one counts too.
bool Judge::may_diverge_first(const JudgedRows& judged) {
  bool may_diverge = false;
  for (size_t i = 0; i < judged.rows.size(); ++i)
    may_diverge |= judged.rows[i].state == TapState::diverged || judged.is_suspect(i);
  if (!may_diverge) return false;
  const size_t place = comparison_.place_of(judged.rows.front().tap);
  const bool is_known = judged.doubt == Doubt::none;
  if (place > (!is_known ? first_ : first_known_)) return false;
  first_ = std::min(first_, place);
  if (is_known) first_known_ = place;
  return true;
}

void Judge::merge_warm_up(Outcome& outcome) {
  const Outcome first = warm_up_->finish({});
  outcome.basis.warm_up = first.compared > 0;
  const auto is_repeated = [&](const std::string& tap) {
    const std::optional<Array> warm = sources_.reference->warm_up_tap(0, tap);
    const std::optional<Array> sample = sources_.reference->tap(0, tap);
    return !is_output(tap) || (warm && sample && same_bits(*warm, *sample));
  };
  if (std::ranges::all_of(warm_up_->comparison_.order(), is_repeated))
    outcome.basis.left_out.emplace_back(
        "state between requests, as the warm-up request gives the same result as the first sample");
  outcome.basis.flipped += first.basis.flipped;
  if (first.divergence && outcome.divergence) {
    outcome.divergence->raise_largest_error(*first.divergence);
  } else if (first.divergence) {
    outcome.divergence = first.divergence;
    outcome.divergence->is_in_warm_up = true;
    outcome.divergence->detail += ", in the warm-up request only";
  }
  for (const auto* taps : {&first.unaligned, &first.missing, &first.inconclusive}) {
    for (const std::string& tap : *taps | std::views::filter(is_output))
      outcome.basis.left_out.push_back(tap + " of the warm-up request");
  }
  const auto lost = std::ranges::find_if(first.missing, is_output);
  if (outcome.untested.empty() && lost != first.missing.end() &&
      std::ranges::count(outcome.missing, *lost) == 0)
    outcome.untested = fmt::format("'{}' of the warm-up request is missing on one side", *lost);
}

Outcome Judge::finish(const RunNotes& notes) {
  if (matcher_) matcher_->flush();
  if (has_step_) reduce_step_results();
  for (auto& [sample, taps] : std::exchange(batch_taps_, {})) compare_batch_taps(std::move(taps));
  check_batch_layouts();
  if (notes.script) comparison_.finish_script(*notes.script);
  Outcome outcome = comparison_.finish();
  if (!whole_batch_taps_.empty()) {
    outcome.basis.left_out.push_back(
        fmt::format("leaks between samples in values of the whole batch ({})",
                    first_few({whole_batch_taps_.begin(), whole_batch_taps_.end()})));
  }
  if (gradients_ && !sources_.reference->notes().backward.sums_samples)
    outcome.basis.left_out.emplace_back("leaks between samples in the backward");
  const std::string& constant = sources_.reference->notes().constant_output;
  if (!constant.empty() && std::ranges::none_of(whole_batch_taps_, is_output))
    outcome.untested = why_constant_is_no_test(constant);
  if (warm_up_) merge_warm_up(outcome);
  has_diverged_ = outcome.divergence.has_value();
  return outcome;
}

void Judge::commit() {
  writer_.finish(has_diverged_).add_placements(shard_maps_.to_json());
  writer_.commit(comparison_.order(), comparison_.rows());
}

}  // namespace lockstep
