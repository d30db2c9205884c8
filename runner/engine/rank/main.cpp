// lockstep-rank RUN_FOLDER LAUNCH, --doctor DEVICE, --meter FOLDER or --join. Only `lockstep` starts it.

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "comm/world.h"
#include "core/error.h"
#include "rank/benchmark.h"
#include "rank/doctor_checks.h"
#include "rank/exit_monitor.h"
#include "rank/rank_loop.h"
#include "results/journal.h"
#include "results/rank_protocol.h"

namespace lockstep {
namespace {

void redirect_output(const std::filesystem::path& log) {
  const FileDescriptor file = open_file(log, O_WRONLY | O_CREAT | O_APPEND);
  dup2(file.get(), STDOUT_FILENO);
  dup2(file.get(), STDERR_FILENO);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
}

void report(const std::filesystem::path& journal, const event::Failed& failure) {
  std::fputs((failure.reason + "\n").c_str(), stderr);
  try {
    append_event(journal, failure);
  } catch (const std::system_error&) {
    std::_Exit(kJournalUnwritable);
  }
}

void serve(World& world, ExitMonitor& shepherd, const RunPaths& paths, int launch) {
  const std::filesystem::path journal = paths.rank_journal(launch, world.rank());
  try {
    const Job job = read_job(paths, launch);
    if (world.size() != job.ranks) {
      throw InputError({}, fmt::format("the {} ranks came up as separate MPI jobs of {}; the launcher must "
                                       "suit lockstep's MPI library (try `srun --mpi=pmix` or mpirun)",
                                       job.ranks, world.size()));
    }
    redirect_output(paths.rank_log(job.first_rank + world.rank()));
    shepherd.report_to(journal, world.rank());
    work(world, paths, job);
  } catch (const InputError& error) {
    const auto& [where, message] = error.diagnostics().front();
    report(journal, {where.file.empty() ? message : where.file + ": " + message, true});
  } catch (const std::exception& error) {
    const std::string message = error.what();
    report(journal, {message.substr(0, message.find('\n')), false});
  }
}

int rank_main(const std::vector<std::string>& arguments) {
  const bool joins = arguments.size() == 1 && arguments[0] == kJoinArgument;
  if (!joins && arguments.size() != 2) {
    std::fputs("lockstep-rank is started by `lockstep run`, not by hand\n", stderr);
    return 2;
  }
  ExitMonitor shepherd;
  auto owned = std::make_unique<World>();
  World& world = *owned;
  RunGroup& everyone = world.team(0, world.size());
  const std::string folder = everyone.share(joins ? "" : arguments[0]).front();
  const std::string launch = everyone.share(joins ? "" : arguments[1]).front();
  if (folder == kDoctorArgument) {
    examine(world, launch);
  } else if (folder == kMeterArgument) {
    shepherd.report_to(BenchmarkPaths{launch}.root / fmt::format("death-{}", world.rank()), world.rank());
    run_benchmark(world, {launch});
  } else if (!folder.empty()) {
    serve(world, shepherd, {folder}, std::stoi(launch));
    owned.reset();
    // LibTorch takes a fifth of a second to unregister its operators.
    std::fflush(nullptr);
    std::_Exit(EXIT_SUCCESS);
  }
  return 0;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
#ifdef M_MXFAST
  // HDF5 frees small blocks by the thousand, and glibc's fast bins only put off merging them.
  mallopt(M_MXFAST, 0);
#endif
  try {
    return lockstep::rank_main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep-rank: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
