#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/allocation.h"
#include "os/process.h"
#include "results/rank_protocol.h"

namespace lockstep {

// `outer` is the mpirun or srun that the user started lockstep itself under.
enum class Launcher : uint8_t { mpirun, srun, outer };

std::string_view name_of(Launcher launcher);

// This process's place among those that an outer launcher started.
struct OuterLaunch {
  int rank = 0;
  int size = 1;
  // False under a plain srun, whose tasks MPI would take for one-rank jobs.
  bool connected = true;
};

std::optional<OuterLaunch> outer_launch(const Environment& environment);

Launcher default_launcher(const Environment& environment);
// From --launcher, which may be "", and --ranks. Throws InputError if they contradict an outer launcher.
Launcher choose_launcher(const std::string& name, std::optional<int> ranks, const Environment& environment);

// What starts `ranks` copies of `program`, on `nodes` if any are named; under an outer launcher, what starts
// this process's own copy.
// It overrides none of the user's MPI settings. A pure function, but for a look at Open MPI's settings file.
Command launch_command(Launcher launcher, int ranks, const std::vector<std::string>& program,
                       const Environment& environment, const std::vector<SlurmNode>& nodes = {});

// lockstep-rank, which lies beside this executable. Throws InputError if it doesn't.
std::filesystem::path rank_program();

}  // namespace lockstep
