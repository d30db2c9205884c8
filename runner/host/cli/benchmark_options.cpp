#include "cli/benchmark_options.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "cli/output.h"
#include "launch/task.h"
#include "os/document.h"
#include "os/file_io.h"
#include "os/temp_folder.h"

namespace lockstep {

std::vector<Argument> benchmark_arguments(BenchmarkOptions& options, Argument patch,
                                          std::vector<Argument> own) {
  CellChoice& choice = options.choice;
  own.insert(
      own.begin(),
      {
          argument::text("case", "CASE", choice.file, "The case file"),
          std::move(patch),
          argument::text("--baseline", "PATCH", choice.baseline,
                         "The patch to compare against (default: the reference's patch)"),
          argument::repeated("--only", "GLOB", choice.only, "Use the first combination whose id matches"),
          argument::repeated("--set", "KEY=YAML", choice.overrides, "Override a key of the case"),
      });
  own.insert(own.end(), {
                            argument::device(options.device),
                            argument::launcher(options.launcher),
                            argument::flag("--json", options.json, "Print JSON instead of tables"),
                        });
  return own;
}

std::string output_file(const char* flag, const std::string& given) {
  if (given.empty()) return "";
  const std::filesystem::path file = std::filesystem::absolute(given);
  std::error_code ignored;
  if (!is_directory(file.parent_path(), ignored) || access(file.parent_path().c_str(), W_OK) != 0)
    throw InputError({}, fmt::format("{} {}: its folder is missing or cannot be written to", flag, given));
  if (exists(file, ignored) && !is_regular_file(file, ignored))
    throw InputError({}, fmt::format("{} {}: it is not a file", flag, given));
  return file;
}

Launcher launcher_of(const BenchmarkOptions& options) {
  return choose_launcher(options.launcher, std::nullopt, current_environment());
}

std::filesystem::path shared_folder(Launcher launcher, int ranks) {
  // Ranks on other nodes share the working directory with this process, but not /tmp.
  const bool use_working_directory = (launcher != Launcher::mpirun || ranks > 1) && access(".", W_OK) == 0;
  return use_working_directory ? std::filesystem::current_path() : std::filesystem::temp_directory_path();
}

void announce_cell(const ChosenCell& chosen) {
  if (chosen.among == 1) return;
  fmt::print(stderr, "Taking {}, the first of {} combinations; --only picks another\n",
             combination_id(chosen.test_case.name, chosen.cell), chosen.among);
}

BenchmarkRequest completed_request(BenchmarkRequest request, const BenchmarkOptions& options,
                                   const ChosenCell& chosen) {
  request.device = options.device;
  request.cell = chosen.cell;
  request.baseline = chosen.baseline;
  request.warmup = options.warmup.value_or(request.warmup);
  request.rounds = options.rounds.value_or(request.rounds);
  return request;
}

Json launch_benchmark(Launcher launcher, const Case& test_case, const BenchmarkRequest& request,
                      OuterRanks& outer_ranks) {
  const int ranks = request.cell.layout.ranks();
  const TempFolder folder(shared_folder(launcher, ranks), ".lockstep-");
  const BenchmarkPaths paths{folder.path()};
  write_document(paths.request(), to_json(request));
  replace_file(paths.resolved_case(), test_case.resolved);

  constexpr double kMinLoadSeconds = 3600;
  const double timeout = test_case.timeout_seconds;
  const TaskOutcome outcome = run_task({.launcher = launcher,
                                        .ranks = ranks,
                                        .command = {RankCommand::Kind::benchmark, paths.root},
                                        .journals = {paths.progress(), paths.failures()},
                                        .step_timeout = timeout,
                                        .load_timeout = std::max(timeout, kMinLoadSeconds)},
                                       outer_ranks);
  if (outcome.result) return *outcome.result;
  if (!outcome.diagnostics.empty()) throw InputError(outcome.diagnostics);
  constexpr size_t kShownBytes = 6000;
  fmt::print(stderr, "{}", outcome.output.substr(std::max(outcome.output.size(), kShownBytes) - kShownBytes));
  throw std::runtime_error(fmt::format("while {}: {}", outcome.step.name, outcome.error));
}

void print_benchmark(const BenchmarkOptions& options, const Json& result,
                     std::string (*as_text)(const Json&, const Style&)) {
  const Style style = Style::of(stdout);
  print_output(options.json ? json_text(result, 2) + "\n" : style.safe(as_text(result, style)));
}

}  // namespace lockstep
