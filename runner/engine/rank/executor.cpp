#include "rank/executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "cases/fault_list.h"
#include "cases/patch_precision.h"
#include "cases/reference_case.h"
#include "comm/nccl_communicator.h"
#include "core/progress_marker.h"
#include "pyworker/heartbeat.h"
#include "rank/device.h"
#include "rank/out_of_memory.h"
#include "rank/padding_probe.h"
#include "taps/intervening_sink.h"
#include "taps/recorder.h"
#include "taps/tap_exchange.h"

namespace lockstep {
namespace {

// Collective.
bool on_any_rank(RunGroup& group, bool condition) {
  return std::ranges::count(group.share(condition ? "1" : ""), "1") > 0;
}

// A patch that runs the same operators as no patch has tested nothing. Injected faults are exempt, because
// they change only values, and so is compiling, because the Python worker checks that compiled code ran.
bool must_show_effect(const Run& run, const Patch& patch) {
  const bool only_faults =
      !patch.built_in.empty() && patch.dense.empty() &&
      std::ranges::all_of(patch.built_in, [](const auto& name) { return name.starts_with(kFaultPrefix); });
  return run.role == Role::variant && run.cell.patch != kNoPatch && !patch.unverifiable && !only_faults &&
         patch.compile.empty();
}

// Builds and runs this rank's part of each of a run's batches.
class Batches {
 public:
  Batches(const Case& test_case, const Run& run, int rank)
      : preset_(test_case.presets.at(run.cell.preset)),
        cell_(run.cell),
        samples_(test_case.samples),
        precision_{run.cell.dtype, run.role == Role::oracle},
        dp_index_(rank / cell_.layout.ranks_per_forward()) {}

  Precision precision() const { return precision_; }
  int64_t count() const { return (samples_ + cell_.batch - 1) / cell_.batch; }
  Batch single_sample(Subject& subject, int64_t sample) const {
    if (!preset_.input_function.empty()) return subject.own_inputs(sample);
    return make_batch(preset_, cell_.seed, precision_, {sample, sample + 1});
  }

  ForwardReport forward(Subject& subject, int64_t index, const ForwardOptions& options) const {
    const Range all{index * cell_.batch, std::min(samples_, (index + 1) * cell_.batch)};
    const Range own = split_range(all.size(), cell_.layout.batch_shards(), dp_index_).shifted(all.begin);
    // A short last batch can leave a dp rank without a sample.
    if (own.size() == 0) return {};
    const std::optional<Range> trim_to = cell_.trim ? std::optional(all) : std::nullopt;
    return subject.forward(make_batch(preset_, cell_.seed, precision_, own, trim_to), options);
  }

 private:
  const Preset& preset_;
  const Cell& cell_;
  int64_t samples_;
  Precision precision_;
  int dp_index_;
};

// Collective. Runs a batch without taps, and records its operators.
ForwardReport record_batch(Subject& subject, const Batches& batches, int64_t index, RunGroup& group) {
  Heartbeat heartbeat(group);
  const ForwardReport report = batches.forward(subject, index, {&heartbeat, true});
  heartbeat.finish();
  return report;
}

// Collective.
std::vector<ForwardReport> record_batches(Subject& subject, const Batches& batches, RunGroup& group) {
  std::vector<ForwardReport> reports(batches.count());
  for (int64_t i = 0; i < batches.count(); ++i) reports[i] = record_batch(subject, batches, i, group);
  return reports;
}

// Collective. True if some batch runs different operators with and without the patch.
bool differs_from(Subject& unpatched, const Batches& batches, const std::vector<ForwardReport>& patched,
                  RunGroup& group) {
  for (int64_t i = 0; i < batches.count(); ++i) {
    if (on_any_rank(group, record_batch(unpatched, batches, i, group).operators != patched[i].operators))
      return true;
  }
  return false;
}

// Random weights are drawn by name, so two implementations get the same ones only if their names agree.
// Throws std::runtime_error if they don't.
void check_weights_match(Backends& backends, const Case& subject, const ModelRequest& reference) {
  const auto is_random = [](const ModelSpec& model) { return !model.checkpoint && !model.own_weights; };
  if (!is_random(subject.model) || !is_random(reference.test_case.model)) return;
  const WeightShapes expected = backends.of(reference.test_case).weight_shapes(reference);
  Cell unpatched = reference.cell;
  unpatched.patch = kNoPatch;
  check_same_weights(expected, backends.of(subject).weight_shapes({subject, unpatched, reference.precision,
                                                                   reference.group, reference.gpus}));
}

// The back ends come first, so that a GPU that LibTorch cannot use is not chosen.
Devices devices_for(const Plan& plan, World& world, const std::string& device) {
  Backends::prepare(plan.cases);
  return open_devices(world, device);
}

}  // namespace

Executor::Executor(World& world, const Plan& plan, const std::string& device,
                   std::filesystem::path run_folder)
    : run_folder_(std::move(run_folder)),
      devices_(devices_for(plan, world, device)),
      interventions_(read_interventions(run_folder_)) {}

Json Executor::environment() const { return environment_of(devices_); }

Executed Executor::execute(const Plan& plan, const Run& run, const StorageQuota& quota, RunGroup& group,
                           const std::function<void()>& on_loaded) {
  try {
    return attempt(plan, run, quota, group, on_loaded);
  } catch (const std::exception& error) {
    // Free memory even if it was another rank that ran out: the two may share a host or a GPU.
    if (BuiltInBackend* built_in = loaded_built_in_backend()) built_in->release_memory();
    const std::optional<std::string> advice = out_of_memory_advice(failure_cause_of(error), run);
    if (!advice || dynamic_cast<const PeerFailed*>(&error) != nullptr) throw;
    throw std::runtime_error(*advice + "\n" + error.what());
  }
}

Executed Executor::attempt(const Plan& plan, const Run& run, const StorageQuota& quota, RunGroup& group,
                           const std::function<void()>& on_loaded) {
  std::optional<Case> other_implementation;
  if (run.role != Role::variant && plan.case_of(run).reference.model)
    other_implementation = reference_case(plan.case_of(run));
  const Case& test_case = other_implementation ? *other_implementation : plan.case_of(run);
  const Batches batches(test_case, run, group.rank());
  const bool stays_on_cpu = run.role != Role::variant && test_case.reference.on_cpu;
  const Devices* gpus = stays_on_cpu ? nullptr : gpus_of(devices_);
  note_module("loading");
  ModelBackend& backend = backends_.of(test_case);
  const auto load = [&](const Cell& cell) {
    note_module("loading");
    return backend.load({test_case, cell, batches.precision(), group, gpus});
  };

  set_nccl_timeout(std::chrono::duration<double>(std::max(test_case.timeout_seconds, kMinNcclTimeout)));
  PaddingFinder padding;
  if (run.role == Role::reference) {
    if (other_implementation)
      check_weights_match(backends_, plan.case_of(run),
                          {test_case, run.cell, batches.precision(), group, gpus});
    padding = probe_padding(plan.case_of(run), test_case, run.cell, group, interventions_,
                            [&] { return load(run.cell); });
  }
  std::unique_ptr<Subject> subject = load(run.cell);
  const std::shared_ptr<Recorder> recorder =
      make_recorder({plan, test_case, run, quota, run_folder_, stored_, group}, std::move(padding));
  for (int64_t sample = 0; group.rank() == 0 && sample < test_case.samples; ++sample)
    recorder->add_inputs(batches.single_sample(*subject, sample));
  // Finds any rank that failed to load, before the others wait for it in one of the model's collectives.
  group.share("");
  on_loaded();

  const auto start = std::chrono::steady_clock::now();
  const bool check_effect = must_show_effect(run, test_case.patches.at(run.cell.patch));
  TapExchange taps(group, run.cell.layout.ranks_per_forward(), test_case.taps,
                   [&](std::vector<AnnouncedTap> announced) { recorder->add_taps(std::move(announced)); });
  taps.rename(test_case.model.rename_taps);
  InterveningSink sink(taps, interventions_, run.role);
  sink.replay_if_requested(plan, run, group.rank(), run_folder_, stored_);
  const bool needs_separate_pass = backend.taps_run_operators();
  std::vector<ForwardReport> reports(batches.count());
  for (int64_t step = 0; step < batches.count(); ++step) {
    // The reference is repeated backwards, to expose state that one sample leaves for the next.
    const int64_t i = run.repeats_reference ? batches.count() - 1 - step : step;
    reports[i] = batches.forward(*subject, i, {&sink, check_effect && !needs_separate_pass});
    taps.finish_batch();
  }
  const Json about = subject->about();
  subject.reset();

  Outcome outcome = recorder->finish();
  outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  outcome.python = about;
  const bool communicated = on_any_rank(
      group, std::ranges::any_of(reports, [](const auto& report) { return report.collectives > 0; }));
  if (run.cell.layout.ranks_per_forward() > 1 && !communicated) {
    outcome.untested = fmt::format("the layout {} issued no collective", layout_label(run.cell.layout));
  }
  if (check_effect && !on_any_rank(group, outcome.divergence.has_value())) {
    if (needs_separate_pass) reports = record_batches(*load(run.cell), batches, group);
    Cell unpatched = run.cell;
    unpatched.patch = control_patch(test_case, run.cell.patch);
    if (!differs_from(*load(unpatched), batches, reports, group)) {
      outcome.untested = fmt::format(
          "the patch '{}' changed nothing: the same operators ran on the same shapes as {}", run.cell.patch,
          unpatched.patch == kNoPatch ? "without it" : "under its autocast alone");
    }
  }
  return {std::move(outcome), [recorder] { recorder->commit(); }};
}

}  // namespace lockstep
