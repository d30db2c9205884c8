#include "history/compare_recordings.h"

#include <fmt/format.h>

#include <chrono>
#include <map>

#include "cases/load.h"
#include "cases/patch_precision.h"
#include "compare/weight_digests.h"
#include "judge/judge.h"
#include "judge/reference_sink.h"
#include "judge/stored_runs.h"
#include "launch/make_record.h"
#include "os/temp_folder.h"
#include "results/run_folder.h"
#include "script/recording.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Recordings = std::map<Role, RecordingFolder>;

Recordings open_recordings(const RecordingPaths& paths) {
  Recordings all;
  for (const auto& [role, path] : {std::pair{Role::reference, paths.reference},
                                   {Role::variant, paths.variant},
                                   {Role::jitter, paths.jitter},
                                   {Role::oracle, paths.oracle}}) {
    if (path.empty() && role != Role::reference && role != Role::variant) continue;
    const auto refuse = [where = Location{path.string()}](const std::string& message) {
      throw InputError(where, message);
    };
    const RecordingFolder& own = all.try_emplace(role, path).first->second;
    const RecordingFolder& reference = all.at(Role::reference);
    if (role != Role::reference && fs::equivalent(path, paths.reference))
      refuse(fmt::format("the {} is the reference itself", name_of(role)));
    if (own.is_jittered() != (role == Role::jitter))
      refuse(own.is_jittered() ? "this was recorded with jitter=True, so it can only follow --jitter"
                               : "--jitter takes a recording that was made with jitter=True");
    if (role != Role::variant && own.ranks() != reference.ranks())
      refuse(fmt::format("--{} takes a recording of the reference, but this has other ranks", name_of(role)));
    if (role == Role::oracle && epsilon_of(own.dtype()) >= epsilon_of(reference.dtype()))
      refuse(fmt::format("an oracle must be more precise than the reference's {}, but this is {}",
                         name_of(reference.dtype()), name_of(own.dtype())));
  }
  return all;
}

// The run folder needs a case, although nothing can run it again.
Plan plan_for(const Recordings& recordings, const std::vector<std::string>& overrides) {
  const RecordingFolder& reference = recordings.at(Role::reference);
  const RecordingFolder& variant = recordings.at(Role::variant);
  const DType dtype = is_half(reference.dtype()) ? reference.dtype() : DType::float32;
  const bool is_coarser = epsilon_of(variant.dtype()) > epsilon_of(dtype);
  const TempFolder temporary(fs::temp_directory_path(), "lockstep-compare-");
  const fs::path file = temporary.path() / "recordings.yaml";
  replace_file(file, fmt::format("model: {{command: [recorded], folder: /}}\n"
                                 "axes: [ranks]\n"
                                 "check: {{repeatable: false}}\n"
                                 "reference: {{layout: {{ranks: {}}}}}\n"
                                 "matrix: {{dtype: {}, patch: {}, layout: {{ranks: {}}}}}\n{}",
                                 reference.ranks(), name_of(dtype),
                                 is_coarser ? name_of(variant.dtype()) : kNoPatch, variant.ranks(),
                                 is_coarser ? fmt::format("patches: {{{0}: {{precision: {0}}}}}\n",
                                                          name_of(variant.dtype()))
                                            : ""));
  Case test_case = load_case(file, overrides);
  for (auto& [name, patch] : test_case.patches)
    patch.check.noise = recordings.contains(Role::oracle) ? Noise::automatic : Noise::jitter;
  Plan plan = make_plan({std::move(test_case)});
  if (plan.combinations.size() != 1) throw InputError({}, "--set cannot change the matrix of recordings");
  return recordings.contains(Role::jitter) ? with_jitter_runs(std::move(plan)) : plan;
}

// Otherwise their difference would count as noise.
void check_same_start(const RunNotes& reference, const RecordingFolder::Replayed& jitter) {
  for (const auto& [digests, noun] :
       {std::pair{compare_digests(reference.weights, jitter.weights), "weight"},
        {compare_digests(reference.script.value().inputs, {jitter.inputs.front()}), "first call's input"}}) {
    if (!digests.differing.empty())
      throw std::runtime_error(
          fmt::format("the {} {} differs from the reference's", noun, digests.differing.front().name));
  }
}

class RecordingJudge {
 public:
  RecordingJudge(const Plan& plan, fs::path root) : plan_(plan), root_(std::move(root)) {}

  Outcome execute(const Run& run, const RecordingFolder& recording) {
    const auto began = std::chrono::steady_clock::now();
    const std::shared_ptr<StoredTaps> reference = open(run.reference);
    TapWriter writer({root_ / run.file, run.id, run.role, run.cell.layout});
    const std::unique_ptr<PieceSink> sink = make_sink(run, writer);
    const RecordingFolder::Replayed replayed =
        recording.replay(run.cell.layout, reference ? reference->notes() : RunNotes(),
                         [&](const auto& pieces) { sink->add(pieces); });
    Outcome outcome = sink->finish(replayed.notes);
    sink->commit();
    outcome.python = recording.about();
    outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    if (run.role == Role::jitter) check_same_start(reference->notes(), replayed);
    if (run.role != Role::variant) return outcome;
    outcome.weights =
        describe_other_start(reference->notes(), replayed.weights, replayed.inputs, outcome.divergence);
    std::ranges::copy(recording.left_out(), std::back_inserter(outcome.basis.left_out));
    return outcome;
  }

 private:
  std::shared_ptr<StoredTaps> open(std::optional<size_t> run) {
    return run ? stored_.open(root_ / plan_.runs[*run].file) : nullptr;
  }

  std::unique_ptr<PieceSink> make_sink(const Run& run, TapWriter& writer) {
    if (run.role != Role::variant)
      return make_reference_sink(plan_.case_of(run), run.cell, run.role, PaddingFinder(), writer);
    Judge::Options options = judge_options(plan_.case_of(run), run.cell, false);
    options.comparison.may_lack_noise = !run.jitter;
    return std::make_unique<Judge>(
        std::move(options), Judge::Sources{open(run.reference), open(run.oracle), open(run.jitter)}, writer);
  }

  const Plan& plan_;
  fs::path root_;
  StoredRuns stored_;
};

}  // namespace

RunRecord compare_recordings(const RecordingPaths& paths, const std::vector<std::string>& overrides,
                             const fs::path& out) {
  const Recordings recordings = open_recordings(paths);
  const Plan plan = plan_for(recordings, overrides);
  if (std::error_code ignored; fs::exists(RunPaths{out}.journal(), ignored))
    throw InputError({}, out.string() + " already holds a run; choose another --out");
  const RunFolder folder(out, plan, case_fingerprints({&plan.cases.front()}), false);
  RecordingJudge judge(plan, folder.paths().root);
  Sweep sweep{std::vector<Outcome>(plan.runs.size())};
  for (const Role role : {Role::reference, Role::oracle, Role::jitter, Role::variant}) {
    const auto run = std::ranges::find(plan.runs, role, &Run::role);
    if (run == plan.runs.end()) continue;
    try {
      sweep.outcomes[run - plan.runs.begin()] = judge.execute(*run, recordings.at(role));
    } catch (const std::exception& error) {
      folder.discard();
      throw InputError(Location{recordings.at(role).folder().string()},
                       fmt::format("cannot use it as the {}: {}", name_of(role), error.what()));
    }
  }
  RunRecord record = make_record(plan, sweep, Launcher::mpirun);
  record.environment["launcher"] = "none";
  for (const auto& [role, recording] : recordings)
    record.environment["recordings"][std::string(name_of(role))] = fs::absolute(recording.folder()).string();
  Verdict& verdict = record.combinations.front().verdict;
  if (!recordings.contains(Role::jitter) && !verdict.inconclusive.empty()) {
    verdict.reason +=
        fmt::format("{}to judge {}, record the reference again with jitter=True and pass that to --jitter",
                    verdict.reason.empty() ? "" : "; ", verdict.inconclusive.front());
  }
  return record;
}

}  // namespace lockstep
