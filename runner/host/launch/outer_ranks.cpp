#include "launch/outer_ranks.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdio>

#include "core/error.h"
#include "launch/launcher.h"

namespace lockstep {
namespace {

Command join_command() {
  return launch_command(Launcher::outer, 1, {rank_program(), RankCommand{}.encode()}, current_environment());
}

}  // namespace

void join_outer_launch() { exec_command(join_command()); }

OuterRanks::OuterRanks() {
  const std::optional<OuterLaunch> outer = outer_launch(current_environment());
  if (outer && !outer->connected) {
    throw InputError({},
                     fmt::format("srun started {} separate one-rank jobs; use `srun --mpi=pmix`, or start "
                                 "lockstep once and let it launch its ranks",
                                 outer->size));
  }
  are_waiting_ = outer && outer->size > 1;
}

OuterRanks::~OuterRanks() {
  if (!are_waiting_) return;
  try {
    Process(join_command(), "/dev/null").exit_code(std::chrono::minutes(10));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: cannot release the other ranks: %s\n", error.what());
  }
}

}  // namespace lockstep
