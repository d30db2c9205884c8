#include "rank/variant_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "cases/patch_precision.h"
#include "compare/weight_digests.h"
#include "rank/approximation.h"
#include "rank/leaked_state.h"
#include "rank/output_copies.h"
#include "rank/parallelize_import.h"
#include "rank/patch_effect.h"
#include "rank/reruns.h"
#include "rank/script_checks.h"
#include "script/script_rank.h"
#include "taps/intervening_sink.h"
#include "taps/parameter_exchange.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

// A larger error in float32 is not worth a run in float64.
constexpr double kMaxRoundingError = 0.02;

// One pass of the variant over its samples.
struct VariantPass {
  Executed executed;
  std::vector<ForwardReport> reports;
  // Over all ranks: the choices that were replaced by the reference's.
  int64_t flipped = 0;
  // On this rank, in any forward.
  bool overflows = false;
  // On this rank, also in the warm-up request: a model may gather its weights only once.
  std::set<std::string> axes_used;
  // This rank's, before its first forward.
  Json weights;
  // Only for an approximate patch.
  PassSummary summary;
};

const Check& check_for(const Model& model) { return model.patch().check; }

// Collective. Ranks of one forward may hold replicas or shards, so the count is that of the busiest.
int64_t flips_of_all_ranks(RunGroup& group, int ranks_per_forward, int64_t own) {
  std::vector<int64_t> by_forward(group.size() / ranks_per_forward);
  const std::vector<std::string> counts = group.share(std::to_string(own));
  for (int rank = 0; rank < group.size(); ++rank) {
    int64_t& most = by_forward[rank / ranks_per_forward];
    most = std::max<int64_t>(most, std::stoll(counts[rank]));
  }
  return std::reduce(by_forward.begin(), by_forward.end());
}

// Collective. Gradients say nothing if a rank's backward did not start from the reference's gradient.
void excuse_unlike_gradients(RunGroup& group, const std::string& own_problem, Outcome& outcome) {
  const std::string problem = std::ranges::max(group.share(own_problem));
  if (problem.empty() || (outcome.divergence && is_forward(outcome.divergence->tap))) return;
  outcome.divergence.reset();
  outcome.untested = problem;
}

void add_notes_on_step(const Case& test_case, const Cell& cell, Outcome& outcome) {
  const bool is_plain = cell.patch == test_case.reference.patch && cell.layout == Layout();
  if (test_case.has_step() && is_plain && cell.batch > 1 && outcome.divergence &&
      is_forward(outcome.divergence->tap))
    outcome.divergence->detail +=
        "; the reference ran this step on each sample alone, so its forward must not depend on the batch";
  if (samples_run(test_case, cell) < test_case.samples)
    outcome.basis.left_out.emplace_back("the last batch, which has too few samples for a step on every rank");
}

void add_left_out(const std::vector<ForwardReport>& reports, std::vector<std::string>& left_out) {
  for (const ForwardReport& report : reports) {
    std::ranges::copy_if(report.left_out, std::back_inserter(left_out),
                         [&](const std::string& part) { return std::ranges::count(left_out, part) == 0; });
  }
}

RunNotes notes_of(const ForwardReport& report) {
  RunNotes notes;
  if (!report.script.is_null()) notes.script = ScriptNotes::from_json(report.script);
  return notes;
}

// Collective. `notes` are the reference's.
VariantPass run_pass(const Execution& execution, const RunNotes& notes, const Json& choices) {
  const Recording& recording = execution.recording;
  const Run& run = execution.run();
  const Model& model = execution.model;
  const Case& test_case = *model.test_case;
  RunGroup& group = execution.group();

  std::unique_ptr<Subject> subject = model.load(group);
  std::shared_ptr<StoredTaps> stored;
  const Judge::BatchReference on_batch = [&](const Judge::BatchRequest& request) {
    if (!stored) stored = recording.open(run.reference);
    return rerun_on_batch(execution, *stored, request);
  };
  const std::shared_ptr<Recorder> recorder =
      make_recorder(recording, PaddingFinder(), can_rerun_reference(execution) ? on_batch : nullptr);
  for (int64_t sample = 0; group.rank() == 0 && sample < test_case.samples; ++sample)
    recorder->add_inputs(model.single_sample(*subject, sample));
  // Finds any rank that failed to load, before the others wait for it in one of the model's collectives.
  group.share("");
  execution.start_clock();

  const auto start = std::chrono::steady_clock::now();
  const int ranks = run.cell.layout.ranks_per_forward();
  ForwardOptions options;
  options.structure = notes.structure;
  options.choices = choices;
  options.trace = execution.trace();
  int64_t flipped = 0;
  bool overflows = false;
  std::set<std::string> axes_used;
  Json weights;
  options.digests_weights = !notes.weights.empty();
  const auto forward = [&](Range samples, bool is_warm_up) {
    ForwardReport report = model.forward(*subject, group.rank(), samples, options, is_warm_up);
    if (std::exchange(options.digests_weights, false)) weights = std::move(report.weights);
    flipped += report.flipped;
    overflows |= report.overflows;
    axes_used.insert(report.axes_used.begin(), report.axes_used.end());
    return report;
  };
  std::optional<OutputGradients> gradients;
  // A budget could hide what the warm-up request leaves, so differs_after_request() checks that.
  const bool is_approximate = model.patch().approximate.has_value();
  if (check_for(model).warm_up && notes.has_warm_up && !is_approximate) {
    TapExchange outputs(group, ranks, kOnlyOutputs,
                        [&](const std::vector<AnnouncedTap>& all) { recorder->add_warm_up(all); });
    options.taps = &outputs;
    if (run.backward)
      options.backward =
          backward_from(gradients.emplace(model.output_gradients(notes.backward, group.rank(), true)), false);
    forward(model.batch(0), true);
    outputs.finish_batch();
    execution.start_clock();
  }

  TapExchange taps(group, ranks, test_case.taps,
                   [&](std::vector<AnnouncedTap> all) { recorder->add_taps(std::move(all)); });
  if (test_case.model.is_python()) taps.pass_on_incomplete();
  InterveningSink sink(taps, execution.interventions);
  sink.replay_if_requested(recording.plan, run, group.rank(), recording.run_folder, recording.stored);
  OutputChecksums checksums(sink);
  PassSummary summary;
  options.taps = is_approximate ? static_cast<TapSink*>(&checksums) : &sink;
  options.record_operators = must_show_effect(model) && !model.backend->taps_run_operators();
  if (run.backward)
    options.backward =
        backward_from(gradients.emplace(model.output_gradients(notes.backward, group.rank())), true);
  std::vector<ForwardReport> reports(model.batch_count());
  for (int64_t step = 0; step < model.batch_count(); ++step) {
    // The reference is repeated backwards, to expose state that one sample leaves for the next.
    const int64_t i = run.repeats_reference ? model.batch_count() - 1 - step : step;
    reports[i] = forward(model.batch(i), false);
    taps.finish_batch();
    summary.output_checksums.push_back(checksums.take());
    summary.module_calls += reports[i].module_calls;
    const bool has_changed =
        run.backward && compare_parameters(group, *subject, std::exchange(reports[i].parameters, {}),
                                           notes.backward, model.batch(i), recorder->judge_for_parameters());
    if (!has_changed || step + 1 == model.batch_count()) continue;
    // Each batch starts from the case's weights and a new optimiser, as in the reference.
    subject.reset();
    subject = model.load(group);
    group.share("");
    execution.start_clock();
  }
  const Json about = subject->about();
  subject.reset();

  Outcome outcome = recorder->finish(notes_of(reports.front()));
  outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  outcome.python = about;
  std::vector<std::string>& left_out = outcome.basis.left_out;
  add_left_out(reports, left_out);
  add_notes_on_step(test_case, run.cell, outcome);
  if (gradients) excuse_unlike_gradients(group, gradients->problem(), outcome);
  if (check_for(model).warm_up && !notes.has_warm_up)
    left_out.emplace_back("the warm-up request, which the reference failed to run");
  return {{std::move(outcome), [recorder] { recorder->commit(); }},
          std::move(reports),
          flips_of_all_ranks(group, ranks, flipped),
          overflows,
          std::move(axes_used),
          std::move(weights),
          std::move(summary)};
}

// Collective. Most variants pass, and writing a large one's taps takes longer than running it. So under
// `store: failures` it keeps only those around a divergence, and runs again for the rest if there is one.
VariantPass run_and_store_failure(const Execution& execution, const RunNotes& notes) {
  constexpr uintmax_t kLargeReference = uintmax_t{64} << 20U;
  const Recording& recording = execution.recording;
  RunGroup& group = execution.group();
  const auto is_large = [&] {
    return file_size(recording.run_folder / recording.plan.runs[execution.run().reference.value()].file) >
           kLargeReference;
  };
  if (!on_any_rank(group, recording.quota.keep == StorageQuota::Keep::if_diverged && is_large()))
    return run_pass(execution, notes, {});
  StorageQuota window = recording.quota;
  window.keep = StorageQuota::Keep::around_divergence;
  VariantPass first = run_pass(execution.with_quota(window), notes, {});
  const std::optional<Divergence>& found = first.executed.outcome.divergence;
  if (!on_any_rank(group, found.has_value())) return first;

  // Both passes write the same file.
  if (group.rank() == 0) first.executed.commit();
  first.executed.commit = [] {};
  VariantPass second;
  execution.start_clock();
  if (try_on_all_ranks(group, [&] { second = run_pass(execution, notes, {}); })) return first;
  // A race may not show again. The first result then stands, with the taps that it kept.
  const std::optional<Divergence>& again = second.executed.outcome.divergence;
  const bool is_same = on_any_rank(group, found && again && again->tap == found->tap);
  return is_same ? std::move(second) : std::move(first);
}

// Collective. True if `second` flipped a choice before the tap at which the first pass diverged. Otherwise
// something else made the difference, such as a race or a fused kernel that the second pass did not use.
bool flips_explain(const Execution& execution, const std::optional<Divergence>& first,
                   const VariantPass& second) {
  Json own = Json::array();
  for (const ForwardReport& report : second.reports) {
    if (report.flipped > 0) own.push_back(report.tap_before_flip);
  }
  const std::vector<std::string> of_ranks = execution.group().share(own.dump());
  const auto has_earlier_flip = [&] {
    if (!first || first->is_in_warm_up) return second.flipped > 0;
    const std::shared_ptr<StoredTaps> reference = execution.recording.open(execution.run().reference);
    const std::vector<std::string>& order = reference->order();
    const auto is_earlier = [&](const Json& tap) {
      const auto place = std::ranges::find(order, tap.get<std::string>());
      return place == order.end() || place < std::ranges::find(order, first->first_known_tap);
    };
    return std::ranges::any_of(of_ranks, [&](const std::string& taps) {
      return std::ranges::any_of(Json::parse(taps), is_earlier);
    });
  };
  return from_first_rank(execution.group(), has_earlier_flip).get<bool>();
}

// Collective. Runs the variant while choices are intercepted but left alone. False if following them would
// hide a fault: a cast overflows only in the variant, or the error shrinks, as that of a fast path does which
// interception turns off.
bool may_follow_choices(const Execution& execution, const RunNotes& notes,
                        const std::optional<Divergence>& first, const RecordedChoices& recorded) {
  RunGroup& group = execution.group();
  if (!on_any_rank(group, first.has_value())) return true;
  VariantPass pass;
  execution.start_clock();
  try_on_all_ranks(group, [&] { pass = run_pass(execution, notes, {{"action", "list"}}); });
  const bool reference_overflows = on_any_rank(group, recorded.overflows);
  if (on_any_rank(group, pass.overflows) && !reference_overflows) return false;
  const std::optional<Divergence>& again = pass.executed.outcome.divergence;
  return on_any_rank(
      group, first && again &&
                 2 * again->largest_error.value_or(HUGE_VAL) >= first->largest_error.value_or(HUGE_VAL));
}

// Collective. Runs the variant again with the reference's choice wherever both are within noise of a tie.
// That pass replaces `pass` if its flips explain the difference. The first is left alone, as intercepting
// operators may change which kernels run.
void follow_reference_choices(const Execution& execution, const RunNotes& notes, VariantPass& pass) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  const std::filesystem::path folder = execution.recording.run_folder / (execution.run().file + ".choices");
  execution.start_clock();
  RecordedChoices recorded;
  const Json has_choices = from_first_rank(group, [&] {
    recorded = record_choices(execution, folder, check_for(model).warm_up && notes.has_warm_up);
    return recorded.has_choices;
  });
  if (has_choices.get<bool>()) {
    // All passes write the same file.
    if (group.rank() == 0) pass.executed.commit();
    pass.executed.commit = [] {};
    const auto [reference, variant] = precisions_of(*model.test_case, model.cell);
    const Tolerance tolerance = tolerance_for(check_for(model), reference, variant, model.cell.dtype);
    const Json choices{{"action", "follow"},
                       {"folder", folder.string()},
                       {"factor", tolerance.factor},
                       {"epsilon", tolerance.jitter_epsilon},
                       {"coarsening", tolerance.coarsening}};
    VariantPass second;
    const bool may_follow = may_follow_choices(execution, notes, pass.executed.outcome.divergence, recorded);
    execution.start_clock();
    if (may_follow && !try_on_all_ranks(group, [&] { second = run_pass(execution, notes, choices); }) &&
        flips_explain(execution, pass.executed.outcome.divergence, second)) {
      second.executed.outcome.basis.flipped += second.flipped;
      pass = std::move(second);
    }
  }
  std::error_code ignored;
  if (group.rank() == 0) std::filesystem::remove_all(folder, ignored);
}

// Collective. Finds out whether a small divergence in float32 is only rounding.
void check_in_float64(const Execution& execution, const RunNotes& notes, std::optional<Divergence>& first) {
  const Json tap = from_first_rank(execution.group(), [&] {
    const bool is_small =
        first && (first->is_rounding || first->relative_error.value_or(1) < kMaxRoundingError);
    // The warm-up request is not compared there.
    return is_small && !first->is_in_warm_up ? Json(first->tap) : Json();
  });
  if (tap.is_null()) return;
  execution.start_clock();
  const std::optional<bool> agrees = agrees_in_float64(execution, tap.get<std::string>(), notes);
  if (!first) return;
  first->is_rounding = agrees.value_or(first->is_rounding);
  if (first->is_rounding)
    first->detail += agrees ? "; it agrees in float64" : "; the variant computes in half precision";
}

// Collective. An axis that carried nothing was not tested. Returns "" if there is none.
std::string why_layout_is_untested(RunGroup& group, const Layout& layout, const std::set<std::string>& own) {
  std::set<std::string> used;
  for (const std::string& axes : group.share(Json(own).dump()))
    used.merge(Json::parse(axes).get<std::set<std::string>>());
  std::vector<std::string> idle;
  for (const auto& [name, degree] : layout.axes()) {
    if (degree > 1 && name != "dp" && !used.contains(name)) idle.push_back(name);
  }
  if (idle.empty()) return "";
  const std::string reason = fmt::format("the layout {} issued no collective", layout_label(layout));
  return used.empty() ? reason : fmt::format("{} along '{}'", reason, fmt::join(idle, "' or '"));
}

// Collective. Only rank 0 gets the result.
std::string differing_weights(RunGroup& group, const RunNotes& reference, const VariantPass& pass) {
  if (reference.weights.empty() && !reference.script) return "";
  const std::optional<Divergence>& first = pass.executed.outcome.divergence;
  const std::vector<Json> weights = gather(group, pass.weights);
  const std::vector<Json> inputs =
      reference.script ? gather(group, pass.reports.front().script.at("inputs")) : std::vector<Json>();
  if (group.rank() != 0) return "";
  if (reference.script) return describe_other_start(reference, weights, inputs, first);
  return describe(compare_digests(reference.weights, weights),
                  first ? std::optional(first->tap) : std::nullopt);
}

// Collective. Runs the reference again where that may show that a difference is no fault of the variant's.
// Returns false if the two cannot be compared at all.
bool settle_doubts(const Execution& execution, const RunNotes& notes, VariantPass& pass) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  Outcome& outcome = pass.executed.outcome;
  if (model.patch().approximate) {
    complete_approximation(execution, notes, pass.summary, outcome);
    return true;
  }
  if (find_leaked_state(execution, notes, outcome.divergence)) return true;
  bool may_have_ties = on_any_rank(group, outcome.divergence || !outcome.untested.empty() ||
                                              std::ranges::any_of(outcome.inconclusive, is_output));
  if (may_have_ties && notes.script) {
    execution.start_clock();
    const Repetition repetition =
        group.rank() == 0 ? repeat_reference(execution, outcome.divergence) : Repetition{"", false};
    if (on_any_rank(group, !repetition.problem.empty())) {
      outcome.divergence.reset();
      outcome.untested = repetition.problem;
      return false;
    }
    may_have_ties = on_any_rank(group, repetition.has_choices);
  }
  if (!can_rerun_reference(execution) || check_for(model).rule != Rule::calibrated) return true;
  if (may_have_ties) follow_reference_choices(execution, notes, pass);
  if (precisions_of(*model.test_case, model.cell).coarser() == DType::float32 &&
      execution.interventions.empty() && !notes.script)
    check_in_float64(execution, notes, outcome.divergence);
  return true;
}

}  // namespace

Executed run_variant(const Execution& execution) {
  RunGroup& group = execution.group();
  const Model& model = execution.model;
  const RunNotes notes = RunNotes::from_json(from_first_rank(
      group, [&] { return execution.recording.open(execution.run().reference)->notes().to_json(); }));
  VariantPass pass = run_and_store_failure(execution, notes);
  Outcome& outcome = pass.executed.outcome;
  if (!settle_doubts(execution, notes, pass)) return std::move(pass.executed);
  if (has_unused_parallelize(execution.reference.test_case->model, execution.reference.cell.layout))
    outcome.basis.left_out.emplace_back(
        "what importing the file of 'parallelize' changes, as the reference needed it");

  // An approximate patch often changes the weights.
  if (!model.patch().approximate) outcome.weights = differing_weights(group, notes, pass);
  if (notes.script)
    pass.axes_used.merge(axes_with_other_work(group, model.cell.layout, pass.reports.front()));
  if (std::string why = why_layout_is_untested(group, model.cell.layout, pass.axes_used); !why.empty()) {
    outcome.untested = std::move(why);
    if (notes.script) outcome.untested += " inside the model, and those ranks all computed the same";
  }
  if (must_show_effect(model) && !on_any_rank(group, outcome.divergence.has_value())) {
    if (std::string why = why_patch_has_no_effect(model, std::move(pass.reports), group); !why.empty())
      outcome.untested = std::move(why);
  }
  return std::move(pass.executed);
}

}  // namespace lockstep
