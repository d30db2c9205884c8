#pragma once

// The flags and the launch that `lockstep gate` and `lockstep profile` share.

#include <optional>
#include <string>
#include <vector>

#include "cli/subcommand.h"
#include "launch/launcher.h"
#include "launch/outer_ranks.h"
#include "perf/choose_cell.h"
#include "perf/request.h"
#include "terminal/style.h"

namespace lockstep {

// A string is empty if its flag was not given.
struct BenchmarkOptions {
  CellChoice choice;
  std::string device = "auto";
  std::string launcher;
  std::optional<int> warmup;
  std::optional<int> rounds;
  bool json = false;
};

// Returns the shared arguments with `patch` and the command's `own` among them, in the order of --help.
std::vector<Argument> benchmark_arguments(BenchmarkOptions& options, Argument patch,
                                          std::vector<Argument> own);

// Returns the absolute path of the output file `given` to `flag`, or "" if `given` is empty. Throws
// InputError if the file cannot be written.
std::string output_file(const char* flag, const std::string& given);

Launcher launcher_of(const BenchmarkOptions& options);
// A folder that `ranks` ranks and this process all see.
std::filesystem::path shared_folder(Launcher launcher, int ranks);

// Says on stderr which cell was taken, if there was a choice.
void announce_cell(const ChosenCell& chosen);
// Fills in the fields that both commands have. The request's `warmup` and `rounds` are the defaults.
BenchmarkRequest completed_request(BenchmarkRequest request, const BenchmarkOptions& options,
                                   const ChosenCell& chosen);
// Throws InputError for bad input. If the ranks fail, time out or are stopped, it prints the end of their
// output and throws std::runtime_error.
Json launch_benchmark(Launcher launcher, const Case& test_case, const BenchmarkRequest& request,
                      OuterRanks& outer_ranks);
void print_benchmark(const BenchmarkOptions& options, const Json& result,
                     std::string (*as_text)(const Json&, const Style&));

}  // namespace lockstep
