#include "rank/executor.h"

#include <algorithm>
#include <chrono>
#include <list>

#include "cases/reference_case.h"
#include "comm/nccl_communicator.h"
#include "core/progress_marker.h"
#include "rank/cached_run.h"
#include "rank/device.h"
#include "rank/out_of_memory.h"
#include "rank/padding_probe.h"
#include "rank/parallelize_import.h"
#include "rank/reference_run.h"
#include "rank/variant_run.h"

namespace lockstep {
namespace {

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

// A run that measures the noise of one reference must run the same code, so it does not decide for itself.
bool may_import_parallelize(const Case& test_case, const Run& run) {
  if (run.role != Role::variant && run.reference) return false;
  return has_unused_parallelize(run.role == Role::variant ? test_case.model : test_case.reference_model(),
                                run.cell.layout);
}

// Collective.
bool reference_imports_parallelize(const Recording& recording) {
  const std::optional<size_t> reference = recording.run.reference;
  if (!reference || !recording.test_case.reference_model().has_own_parallelize()) return false;
  return on_any_rank(recording.group,
                     recording.group.rank() == 0 && recording.open(reference)->notes().imports_parallelize);
}

// The case with the model that `run` loads. One that differs from `own_case` is kept in `derived`.
const Case& case_to_load(const Case& own_case, const Run& run, bool imports_parallelize,
                         std::list<Case>& derived) {
  const bool is_other_model = run.role != Role::variant && own_case.reference.model;
  const Case& whole = is_other_model ? derived.emplace_back(reference_case(own_case)) : own_case;
  if (imports_parallelize || !has_unused_parallelize(whole.model, run.cell.layout)) return whole;
  return derived.emplace_back(without_parallelize(whole));
}

// For each oracle and jitter run of the job, a reference that it can wait for without deadlock. An oracle may
// serve two.
std::map<std::string, size_t> earlier_references(const Plan& plan, const Job& job) {
  std::map<std::string, size_t> places;
  for (const Slot& slot : job.slots) places.emplace(slot.run, places.size());
  std::map<std::string, size_t> references;
  for (const Run& variant : plan.runs) {
    if (variant.role != Role::variant || !places.contains(variant.id)) continue;
    const auto reference = places.find(plan.runs[variant.reference.value()].id);
    for (const std::optional<size_t>& noise : {variant.oracle, variant.jitter}) {
      const auto own = noise ? places.find(plan.runs[*noise].id) : places.end();
      if (own != places.end() && (reference == places.end() || reference->second < own->second))
        references.try_emplace(own->first, *variant.reference);
    }
  }
  return references;
}

}  // namespace

Executor::Executor(World& world, const Plan& plan, const Job& job, std::filesystem::path run_folder)
    : world_(world),
      run_folder_(std::move(run_folder)),
      devices_(open_devices(world, job.device, plan.cases)),
      backends_(world.local_processes()),
      interventions_(read_interventions(run_folder_)) {
  if (job.cache.folder.empty()) return;
  cache_.emplace(job.cache);
  references_ = earlier_references(plan, job);
  // As in python/lockstep/worker/reads.py.
  setenv("LOCKSTEP_NOTES_READS", "1", 1);
}

std::optional<size_t> Executor::reference_for_cache(const Run& run) const {
  const auto found = references_.find(run.id);
  return found == references_.end() ? std::nullopt : std::optional(found->second);
}

Json Executor::environment() const { return environment_of(devices_); }

Executed Executor::execute(const Plan& plan, const Run& run, const StorageQuota& quota, RunGroup& group,
                           const std::function<void()>& on_start, const std::function<void()>& on_loaded) {
  try {
    Executed executed;
    import_only_if_needed(may_import_parallelize(plan.case_of(run), run), [&](bool imports) {
      on_start();
      executed = attempt(plan, run, quota, group, on_loaded, imports);
    });
    if (BuiltInBackend* built_in = loaded_built_in_backend()) built_in->release_unused_memory();
    return executed;
  } catch (const std::exception& error) {
    // Free memory even if it was another rank that ran out: the two may share a host or a GPU.
    drop_weights();
    const std::optional<std::string> advice = out_of_memory_advice(failure_cause_of(error), run);
    if (!advice || dynamic_cast<const PeerFailed*>(&error) != nullptr) throw;
    throw std::runtime_error(*advice + "\n" + error.what());
  }
}

std::string Executor::device_problem() const {
  if (nccl_is_stuck()) return "NCCL did not abort its communicator in time";
  // A Python worker's errors end with its process.
  BuiltInBackend* built_in = loaded_built_in_backend();
  try {
    return built_in == nullptr
               ? ""
               : built_in->check_matmul(built_in->has_used_gpu() ? gpus_of(devices_) : nullptr);
  } catch (const std::exception& error) {
    return error.what();
  }
}

Executed Executor::attempt(const Plan& plan, const Run& run, const StorageQuota& quota, RunGroup& group,
                           const std::function<void()>& on_loaded, bool imports_parallelize) {
  const Case& own_case = plan.case_of(run);
  const auto reference_notes = std::make_shared<RunNotes>();
  const Recording recording{plan, own_case, run, quota, run_folder_, stored_, group};
  if (own_case.model.is_script() && run.reference) {
    *reference_notes = RunNotes::from_json(
        from_first_rank(group, [&] { return recording.open(run.reference)->notes().to_json(); }));
  }
  const bool reference_imports = reference_imports_parallelize(recording);
  const bool is_reference_model = run.role != Role::variant || !own_case.reference.model;
  std::list<Case> derived_cases;
  const auto steps = own_case.steps && run.reference ? std::make_shared<StepSource>(recording) : nullptr;
  const auto model_of = [&](const Run& each, bool imports) {
    const bool is_variant = each.role == Role::variant;
    const Case& test_case = case_to_load(own_case, each, imports, derived_cases);
    return Model{&test_case,
                 each.cell,
                 {each.cell.dtype, each.role == Role::oracle},
                 &backends_.of(test_case),
                 !is_variant && test_case.reference.on_cpu ? nullptr : gpus_of(devices_),
                 reference_notes,
                 steps,
                 is_variant};
  };
  note_module("loading");
  const Model model = model_of(run, imports_parallelize || (reference_imports && is_reference_model));
  const Model reference_model =
      run.reference ? model_of(plan.runs[*run.reference], reference_imports) : model;
  const Execution execution{{plan, *model.test_case, run, quota, run_folder_, stored_, group},
                            model,
                            reference_model,
                            interventions_,
                            [&]() -> RunGroup& { return world_.group(world_.rank(), 1); },
                            on_loaded};
  set_nccl_timeout(std::chrono::duration<double>(std::max(own_case.timeout_seconds, kMinNcclTimeout)));
  if (run.role == Role::variant) return run_variant(execution);

  if (run.role == Role::reference && own_case.reference.model)
    check_weights_match(backends_, own_case,
                        {*model.test_case, run.cell, model.precision, group, model.gpus});
  std::optional<CachedRun> cached;
  if (const std::optional<size_t> reference = reference_for_cache(run);
      cache_ && (reference || is_reusable_reference(execution))) {
    cached.emplace(*cache_, execution, reference ? &plan.runs[*reference] : nullptr, environment());
    if (std::optional<Executed> restored = cached->restore()) return std::move(*restored);
  }
  PaddingFinder padding;
  if (run.role == Role::reference)
    padding = probe_padding(own_case, *model.test_case, run.cell, group, interventions_,
                            [&] { return model.load(group); });
  Executed executed = run_reference(execution, std::move(padding));
  return cached ? cached->with_storing(std::move(executed)) : executed;
}

}  // namespace lockstep
