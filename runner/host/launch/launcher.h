#pragma once

// Chooses between mpirun and srun, and builds the command line that starts the ranks.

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

// `outer` means that the user started lockstep itself with mpirun or srun.
enum class Launcher : uint8_t { mpirun, srun, outer };

std::string_view name_of(Launcher launcher);

// This process's rank among the processes of an outer launcher.
struct OuterLaunch {
  int rank = 0;
  int size = 1;
  // False under an srun without PMI, where MPI treats each task as a separate one-rank job.
  bool connected = true;
};

std::optional<OuterLaunch> outer_launch(const Environment& environment);

// Takes --launcher (or "") and --ranks. Throws InputError if they conflict with an outer launcher.
Launcher choose_launcher(const std::string& name, std::optional<int> ranks, const Environment& environment);

// Splits the ranks into lanes that each fit `widest`. It may run a short Slurm step to count each node's
// GPUs.
std::vector<Lane> find_lanes(Launcher launcher, int ranks, int widest, const Environment& environment);

// Returns the command that starts `ranks` copies of `program`, on `nodes` if given. Under an outer launcher
// it starts only this process's copy. It never overrides the user's MPI settings, and the only files that it
// checks are Open MPI's settings files.
Command launch_command(Launcher launcher, int ranks, const std::vector<std::string>& program,
                       const Environment& environment, const std::vector<SlurmNode>& nodes = {});

// The path of lockstep-rank, in this executable's folder. Throws InputError if it is missing.
std::filesystem::path rank_program();

}  // namespace lockstep
