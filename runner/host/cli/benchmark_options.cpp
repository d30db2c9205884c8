#include "cli/benchmark_options.h"

#include <fmt/format.h>
#include <unistd.h>

#include "launch/launch_benchmark.h"

namespace lockstep {

std::vector<Argument> meter_arguments(MeterOptions& options, Argument patch, std::vector<Argument> own) {
  CellChoice& choice = options.choice;
  own.insert(
      own.begin(),
      {
          argument::text("case", "CASE", choice.file, "The case file"),
          std::move(patch),
          argument::text("--baseline", "PATCH", choice.baseline,
                         "The baseline's patch (default: the reference's)"),
          argument::repeated("--only", "GLOB", choice.only, "Take the first combination whose id matches"),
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

Json run_meter(const MeterOptions& options, BenchmarkRequest request, OuterRanks& outer_ranks) {
  const Launcher launcher = choose_launcher(options.launcher, std::nullopt, current_environment());
  const ChosenCell chosen = choose_cell(options.choice);
  request.device = options.device;
  request.cell = chosen.cell;
  request.baseline = chosen.baseline;
  request.warmup = options.warmup.value_or(request.warmup);
  request.rounds = options.rounds.value_or(request.rounds);
  if (chosen.among > 1) {
    fmt::print(stderr, "Taking {}, the first of {} combinations; --only picks another\n",
               combination_id(chosen.test_case.name, chosen.cell), chosen.among);
  }
  return launch_benchmark(chosen.test_case, request, launcher, outer_ranks);
}

}  // namespace lockstep
