#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/subcommand.h"
#include "launch/outer_ranks.h"
#include "perf/choose_cell.h"
#include "perf/request.h"

namespace lockstep {

// The flags that `gate` and `profile` share. One that was not given is "".
struct MeterOptions {
  CellChoice choice;
  std::string device = "auto";
  std::string launcher;
  std::optional<int> warmup;
  std::optional<int> rounds;
  bool json = false;
};

// The case and `patch`, then `own`, then the shared flags.
std::vector<Argument> meter_arguments(MeterOptions& options, Argument patch, std::vector<Argument> own);

// The absolute path of a file that `flag` asks for, or "". Throws InputError if it could not be written.
std::string output_file(const char* flag, const std::string& given);

// Chooses the cell, completes `request`, whose `warmup` and `rounds` are the defaults, and launches it.
Json run_meter(const MeterOptions& options, BenchmarkRequest request, OuterRanks& outer_ranks);

}  // namespace lockstep
