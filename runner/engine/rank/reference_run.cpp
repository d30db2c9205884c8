#include "rank/reference_run.h"

#include <algorithm>
#include <chrono>

#include "cases/patch_precision.h"
#include "compare/weight_digests.h"
#include "inputs/warm_up.h"
#include "judge/jitter_need.h"
#include "pyworker/heartbeat.h"
#include "rank/reference_backward.h"
#include "rank/script_checks.h"
#include "taps/intervening_sink.h"
#include "taps/jitter_sink.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

// Samples may differ in the parts that they have, so the fullest structure of each call is kept.
void merge_structure(const Json& found, const Renames& renames, Json& structure) {
  for (const auto& [call, tree] : found.items()) {
    Json& known = structure[renamed_tap(renames, call)];
    if (known != tree && (known.is_null() || known.dump().size() < tree.dump().size())) known = tree;
  }
}

// Collective. Runs the first `samples` samples, one at a time, and returns the last report.
ForwardReport run_samples(const Execution& execution, Subject& subject, TapExchange& taps, int64_t samples,
                          bool is_warm_up, RunNotes& notes) {
  const Model& model = execution.model;
  RunGroup& group = execution.group();
  const bool jitters = execution.run().role == Role::jitter;
  taps.rename(model.test_case->model.rename_taps);
  InterveningSink plain(taps, execution.interventions);
  JitterSink jitter(plain, model.cell.seed);
  ForwardReport report;
  double step_drift = 0;
  for (int64_t sample = 0; sample < samples; ++sample) {
    ForwardOptions options{jitters ? static_cast<TapSink*>(&jitter) : &plain};
    options.trace = execution.trace();
    options.digests_weights =
        execution.run().role == Role::reference && group.size() == 1 && sample == 0 && !is_warm_up;
    const auto note_choices = [&](const ForwardReport& each) {
      if (!is_warm_up && !each.choices.empty()) notes.choices[sample] = each.choices;
    };
    if (execution.run().role == Role::oracle) options.choices = {{"action", "list"}};
    if (jitters && model.test_case->model.is_python()) {
      // A flipped choice is not rounding, so the jittered forward repeats the choices of a plain one.
      Heartbeat heartbeat(group);
      ForwardOptions recording{&heartbeat};
      recording.choices = {{"action", "record"}};
      note_choices(model.forward(subject, group.rank(), {sample, sample + 1}, recording, is_warm_up));
      heartbeat.finish();
      if (model.test_case->model.is_script()) execution.start_clock();
      options.choices = {{"action", "repeat"}};
    }
    report = model.forward(subject, group.rank(), {sample, sample + 1}, options, is_warm_up);
    taps.finish_batch();
    if (!jitters) note_choices(report);
    if (options.digests_weights)
      notes.weights = renamed_digests(model.test_case->model.rename_taps, report.weights);
    merge_structure(report.structure, model.test_case->model.rename_taps, notes.structure);
    if (execution.run().role == Role::reference && !is_warm_up) merge_steps(report.steps, notes.steps);
    step_drift = std::max(step_drift, report.step_drift);
  }
  report.step_drift = step_drift;
  return report;
}

// Adds the taps that a worker makes whatever `taps` says, because a JitterSink passes on only selected ones.
TapSelection selection_for(const Model& model, bool is_warm_up) {
  TapSelection selection = is_warm_up ? kOnlyOutputs : model.test_case->taps;
  if (const auto& script = model.reference_notes->script)
    std::ranges::copy(script->own_taps, std::back_inserter(selection.globs));
  if (!model.steps) return selection;
  for (const auto& [input, module] : model.steps->loop().at("inputs").items()) {
    selection.globs.push_back(input);
    if (!is_warm_up) selection.globs.push_back(module.get<std::string>());
  }
  return selection;
}

// Collective. A loop may magnify rounding errors in its own state, outside the module whose inputs are
// replaced. Returns true if that leaves the jitter run too far from the reference to measure noise.
bool must_overwrite_steps(const Execution& execution, const ForwardReport& report) {
  const Model& model = execution.model;
  if (execution.run().role != Role::jitter || !model.steps) return false;
  const DType dtype = precisions_of(*model.test_case, model.cell).reference;
  return on_any_rank(execution.group(),
                     report.step_drift > tolerance_for({}, dtype, dtype).inconclusive_above);
}

// Collective. Returns false if the script's taps were named wrongly, so that it must run again. `runs` counts
// those in which it knew its models.
bool note_script(const Execution& execution, const ForwardReport& report, RunNotes& notes, int& runs) {
  const Json first = from_first_rank(execution.group(), [&] { return report.script; });
  notes.script = ScriptNotes::from_json(first);
  RunNotes& known = *execution.model.reference_notes;
  if (!known.script) {
    known.script = notes.script;
    if (!first.at("has_one_model").get<bool>()) return false;
  }
  ScriptNotes& settled = known.script.value();
  // Only a run with the right names can tell which part of a model gives its result.
  if (execution.run().role == Role::reference && ++runs == 1 && settled.results != notes.script->results) {
    settled.results = notes.script->results;
    return false;
  }
  notes.script->models = settled.models;
  notes.script->results = settled.results;
  if (execution.group().rank() == 0) check_script_dtype(execution, report);
  return true;
}

void run_backward(const Execution& execution, Recorder& recorder, bool has_choices, RunNotes& notes) {
  const Run& run = execution.run();
  const bool jitters = run.role == Role::jitter;
  ReferenceBackward backward{execution.model, execution.group(), run.backward.value()};
  backward.keep = [&](const TapPiece& tap) {
    std::vector<AnnouncedTap> alone(1);
    alone[0].pieces.push_back(
        {0, {tap.name, tap.samples, tap.placement, tap.values.dtype(), tap.values.shape()}, tap.values});
    recorder.add_taps(std::move(alone));
  };
  backward.start_clock = execution.start_clock;
  backward.jitters = jitters;
  backward.trace = execution.trace();
  backward.repeats_choices = jitters && has_choices;
  if (run.role == Role::reference) {
    notes.backward = recorder.describe_outputs();
    if (notes.backward.outputs.empty())
      throw std::runtime_error(execution.model.test_case->has_step()
                                   ? "backward.step returned no tensor; return the loss"
                                   : "it returned no tensor");
    backward.keep_weight = [&](const std::string& name, const Array& values) {
      recorder.add_weight(name, values);
    };
  } else {
    notes.backward = execution.recording.open(run.reference)->notes().backward;
  }
  backward.run(notes);
}

}  // namespace

Executed run_reference(const Execution& execution, PaddingFinder padding) {
  const Recording& recording = execution.recording;
  const Run& run = execution.run();
  const Model& model = execution.model;
  const Case& test_case = *model.test_case;
  RunGroup& group = execution.group();

  RunNotes notes;
  if (run.role == Role::jitter) {
    const Json need = from_first_rank(group, [&] {
      const DType dtype = precisions_of(recording.plan.case_of(run), run.cell).reference;
      const auto found = jitter_need(*recording.open(run.reference), recording.open(run.oracle).get(),
                                     test_case.samples, dtype);
      return found ? found->to_json() : Json();
    });
    if (need.is_null()) {
      execution.start_clock();
      return {Outcome::ended(Outcome::End::finished, "the oracle measures the noise of every tap"), [] {}};
    }
    notes = RunNotes::from_json(need);
  }

  notes.imports_parallelize = test_case.model.has_own_parallelize();
  std::unique_ptr<Subject> subject = model.load(group);
  std::shared_ptr<Recorder> recorder = make_recorder(recording, std::move(padding));
  for (int64_t sample = 0; group.rank() == 0 && run.role != Role::jitter && sample < test_case.samples;
       ++sample)
    recorder->add_inputs(model.single_sample(*subject, sample));
  // Finds any rank that failed to load, before the others wait for it in one of the model's collectives.
  group.share("");
  execution.start_clock();

  const auto start = std::chrono::steady_clock::now();
  const int ranks = run.cell.layout.ranks_per_forward();
  TapExchange taps(group, ranks, selection_for(model, false),
                   [&](std::vector<AnnouncedTap> all) { recorder->add_taps(std::move(all)); });
  ForwardReport report = run_samples(execution, *subject, taps, test_case.samples, false, notes);
  const auto run_again = [&] {
    recorder.reset();
    recorder = make_recorder(recording, PaddingFinder());
    execution.start_clock();
    notes.structure = notes.steps = nullptr;
    report = run_samples(execution, *subject, taps, test_case.samples, false, notes);
  };
  for (int runs = 0; test_case.model.is_script() && !note_script(execution, report, notes, runs);)
    run_again();
  if (must_overwrite_steps(execution, report)) {
    model.steps->overwrite();
    notes.overwrites_steps = true;
    run_again();
  }
  if (test_case.steps && run.role == Role::reference && group.rank() == 0)
    check_steps_found(*test_case.steps, notes.steps);
  const Json about = subject->about();
  const bool has_choices = !notes.choices.empty();
  if (const auto oracle = group.rank() == 0 ? recording.open(run.oracle) : nullptr)
    note_other_choices(*recording.open(run.reference), oracle->notes(), notes);

  // It comes last here, so that the first sample shows what the model gives without any state.
  if (const int64_t samples = warm_up_samples(recording.plan.case_of(run)); samples > 0) {
    execution.start_clock();
    TapExchange outputs(group, ranks, selection_for(model, true),
                        [&](const std::vector<AnnouncedTap>& all) { recorder->add_warm_up(all); });
    notes.has_warm_up =
        !try_on_all_ranks(group, [&] { run_samples(execution, *subject, outputs, samples, true, notes); });
  }
  subject.reset();
  if (run.backward) run_backward(execution, *recorder, has_choices, notes);

  Outcome outcome = recorder->finish(notes);
  outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  outcome.python = about;
  return {std::move(outcome), [recorder] { recorder->commit(); }};
}

}  // namespace lockstep
