// The entry point of lockstep-rank, which `lockstep` starts with a RankCommand as its argument.

#include <fmt/format.h>
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "comm/world.h"
#include "core/error.h"
#include "os/installation.h"
#include "os/process.h"
#include "pyworker/session.h"
#include "rank/benchmark.h"
#include "rank/doctor_checks.h"
#include "rank/exit_monitor.h"
#include "rank/rank_loop.h"
#include "results/rank_protocol.h"

namespace lockstep {
namespace {

// The launcher's number for this rank, which is known before MPI has started.
int rank_from_launcher() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const std::string value = environment_variable(name); !value.empty()) return std::stoi(value);
  }
  return 0;
}

// Where `lockstep` looks for the death of a rank. A rank that only joins does not know yet.
std::filesystem::path journal_for_death(const RankCommand& command, int rank) {
  switch (command.kind) {
    case RankCommand::Kind::run:
      return RunPaths{command.folder}.rank_journal(command.launch, rank);
    case RankCommand::Kind::benchmark:
      return BenchmarkPaths{command.folder}.failures();
    case RankCommand::Kind::doctor:
      return ExitMonitor::kStandardOutput;
    case RankCommand::Kind::join:
      break;
  }
  return {};
}

void run_launch(World& world, ExitMonitor& monitor, const RunPaths& paths, int launch) {
  const std::filesystem::path journal = paths.rank_journal(launch, world.rank());
  try {
    const Job job = read_job(paths, launch);
    if (world.size() != job.ranks) {
      throw InputError({}, fmt::format("the {} ranks came up as separate MPI jobs of {}; the launcher must "
                                       "match lockstep's MPI library (try `srun --mpi=pmix` or mpirun)",
                                       job.ranks, world.size()));
    }
    monitor.report_to(journal, world.rank(), paths.rank_log(job.first_rank + world.rank()));
    Session::record_imports_in(paths.rank_imports(launch, world.rank()));
    run_job(world, paths, job);
  } catch (const std::exception& error) {
    report_failure(journal, error);
  }
}

void rank_main(const RankCommand& own) {
  const int rank = rank_from_launcher();
  ExitMonitor monitor(journal_for_death(own, rank), rank);
  auto owned = std::make_unique<World>();
  World& world = *owned;
  const RankCommand command = RankCommand::decode(world.group(0, world.size()).share(own.encode()).front());
  switch (command.kind) {
    case RankCommand::Kind::join:
      break;
    case RankCommand::Kind::doctor:
      run_doctor_checks(world, command.device);
      break;
    case RankCommand::Kind::benchmark:
      monitor.report_to(BenchmarkPaths{command.folder}.failures(), world.rank());
      run_benchmark(world, {command.folder});
      break;
    case RankCommand::Kind::run:
      run_launch(world, monitor, {command.folder}, command.launch);
      owned.reset();
      // Skips static destructors: LibTorch takes 0.2 s to unregister its operators.
      std::fflush(nullptr);
      std::_Exit(EXIT_SUCCESS);
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
#ifdef M_MXFAST
  // HDF5 frees thousands of small blocks, and glibc's fast bins would only delay merging them.
  mallopt(M_MXFAST, 0);
#endif
  lockstep::restore_library_path();
  try {
    lockstep::rank_main(lockstep::RankCommand::decode(argc == 2 ? argv[1] : ""));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep-rank: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
