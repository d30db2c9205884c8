#include <fmt/format.h>

#include <sstream>
#include <system_error>

#include "cli/output.h"
#include "cli/subcommand.h"
#include "core/printable.h"
#include "explain/explanation.h"
#include "os/document.h"
#include "plan/file_name.h"
#include "results/find_combination.h"
#include "results/saved_run.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A flag that was not given is "".
struct ExplainOptions {
  std::string run_folder;
  std::string id;
  std::vector<std::string> steps;
  std::vector<std::string> skipped;
  std::string out;
  std::string scratch;
  std::string device;
  std::string launcher;
  std::string time_limit;
  std::optional<int> ranks;
  bool all_taps = false;
  bool stored = false;
  bool json = false;
};

std::set<std::string> steps_named(const std::vector<std::string>& lists) {
  const std::vector<std::string> known(explain::kSteps.begin(), explain::kSteps.end());
  std::set<std::string> steps;
  for (const std::string& list : lists) {
    std::istringstream names(list + ",");
    for (std::string name; std::getline(names, name, ',');) {
      if (std::ranges::count(known, name) == 0)
        throw InputError({}, fmt::format("unknown step '{}'{}", name, suggestion(name, known)));
      steps.insert(name);
    }
  }
  return steps;
}

std::set<std::string> chosen_steps(const ExplainOptions& options) {
  std::set<std::string> steps = steps_named(options.steps);
  const std::set<std::string> without_ranks{"where", "pattern"};
  if (options.stored && steps.empty()) steps = without_ranks;
  if (options.stored && (options.all_taps || !std::ranges::includes(without_ranks, steps)))
    throw InputError(
        {}, "--stored launches nothing, so it allows only the steps where and pattern, without --all-taps");
  if (steps.empty()) steps.insert(explain::kSteps.begin(), explain::kSteps.end());
  for (const std::string& step : steps_named(options.skipped)) steps.erase(step);
  if (steps.empty()) throw InputError({}, "--skip leaves no step to run");
  if (!options.out.empty() && !steps.contains("shrink"))
    throw InputError({}, "--out is for the step 'shrink', which is not selected");
  if (std::error_code ignored; !options.out.empty() && fs::exists(options.out, ignored))
    throw InputError({options.out}, "it already exists; choose another --out");
  return steps;
}

// Rerun on the same kind of device, because a divergence may not show on another.
std::string device_of_run(const RunRecord& run) {
  const Json devices = run.environment.value("devices", Json::array());
  return !devices.empty() && devices.front() == "cpu" ? "cpu" : "auto";
}

// Only warns on failure, so that a read-only run folder can still be explained.
bool save_or_warn(const fs::path& file, const std::string& text) {
  try {
    if (file.has_parent_path()) make_folder(file.parent_path());
    replace_file(file, text);
    return true;
  } catch (const std::system_error& error) {
    fmt::print(stderr, "lockstep: {}\n", printable(error.what()));
    return false;
  }
}

int explain_run(ExplainOptions options) {
  std::set<std::string> steps = chosen_steps(options);
  const StopRequest stop(parse_time_limit(options.time_limit));
  const SavedRun saved = load_run(options.run_folder);
  // Nothing can run a recorded engine again.
  options.stored |= saved.record.environment.contains("recordings");
  steps = chosen_steps(options);
  const CombinationRecord& combination = find_combination(saved.record, options.id);
  const fs::path resolved =
      RunPaths{run_folder_of(saved, combination.activations.value_or(""))}.resolved_case(
          combination.case_name);
  const fs::path folder = saved.folder / "explanations";

  const SupervisorOptions how{
      .launcher = choose_launcher(options.launcher, options.ranks, current_environment()),
      .rank_program = rank_program(),
      .device = options.device.empty() ? device_of_run(saved.record) : options.device};
  explain::Rerunner rerunner(options.scratch.empty() ? folder : fs::path(options.scratch), how, options.ranks,
                             stop);
  const auto on_step = [](const std::string& notice) { fmt::print(stderr, "{}\n", printable(notice)); };
  explain::Explanation found =
      explain::explain_combination({saved.folder, combination, resolved, steps, options.all_taps,
                                    options.stored, on_step, saved.record.combinations},
                                   rerunner);

  const std::string stem = (folder / fs::path(activation_file_name(combination.id)).stem()).string();
  const fs::path case_file = options.out.empty() ? stem + ".yaml" : options.out;
  if (found.shrunk && save_or_warn(case_file, found.shrunk->text)) found.case_file = case_file;
  const std::string json = json_text(to_json(found), 2) + "\n";
  if (combination.verdict.first_divergence || !combination.hang.is_null()) save_or_warn(stem + ".json", json);
  const Style style = Style::of(stdout);
  print_output(options.json ? json : style.safe(to_text(found, style)));
  return found.failed.empty() ? 0 : 3;
}

}  // namespace

Subcommand explain_subcommand() {
  const auto options = std::make_shared<ExplainOptions>();
  Argument device = argument::device(options->device);
  device.help = "The device for reruns (default: as in the run)";
  return {.name = "explain",
          .summary = "Find out why one combination of a run diverged",
          .footer =
              "Example:\n  lockstep explain results/demo 'float32*fault' --skip shrink\n\n"
              "The steps are lines, where, pattern, replay, bisect and shrink.\n"
              "Exits 0 for any status of the combination, 2 on bad input, 3 if a step did not finish.",
          .arguments =
              {
                  argument::text("folder", "RUN", options->run_folder, "The run folder"),
                  argument::text("id", "ID", options->id,
                                 "A combination's id, or a glob or substring that matches only one"),
                  argument::repeated("--steps", "STEP,...", options->steps,
                                     "Run only these steps (default: all)"),
                  argument::repeated("--skip", "STEP,...", options->skipped, "Skip these steps"),
                  argument::flag("--stored", options->stored,
                                 "Do not rerun: use only the tensors that the run stored"),
                  argument::flag("--all-taps", options->all_taps,
                                 "Also tap the modules inside blocks, for a case with 'taps: blocks'"),
                  argument::text("--out", "FILE", options->out,
                                 "Where to write the shrunk case (default: under RUN/explanations/)"),
                  argument::text("--scratch", "DIR", options->scratch,
                                 "Folder for the temporary files of reruns (default: RUN/explanations/)"),
                  argument::integer("--ranks", "N", options->ranks, 1,
                                    "Ranks to use (default: as many as the combination has)"),
                  std::move(device),
                  argument::launcher(options->launcher),
                  argument::text("--time-limit", "TIME", options->time_limit,
                                 "Stop after 90s, 45m or 1h30m, and show what was found"),
                  argument::flag("--json", options->json, "Print JSON instead of text"),
              },
          .run = [options](const std::string&) { return explain_run(*options); }};
}

}  // namespace lockstep
