#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>

#include "cli/subcommand.h"
#include "launch/launcher.h"
#include "launch/outer_ranks.h"
#include "os/document.h"
#include "os/file_io.h"
#include "report/doctor_report.h"

namespace lockstep {
namespace {

// A flag that was not given is "".
struct DoctorOptions {
  std::optional<int> ranks;
  std::string device = "auto";
  std::string launcher;
  bool json = false;
};

constexpr int kDefaultRanks = 2;
constexpr std::chrono::minutes kPatience{5};

// The findings come through the launcher's output, so the ranks need no shared file system.
DoctorLaunch launch(Launcher launcher, int ranks, const std::string& device, OuterRanks& outer_ranks) {
  const FileDescriptor output(memfd_create("lockstep-doctor", MFD_CLOEXEC));
  if (output.get() < 0)
    throw std::system_error(errno, std::generic_category(), "cannot keep the ranks' output");
  const std::string log = fmt::format("/proc/self/fd/{}", output.get());
  const Command command =
      launch_command(launcher, ranks, {rank_program(), kDoctorArgument, device}, current_environment());

  DoctorLaunch launched{std::string(name_of(launcher)), ranks};
  try {
    Process process(command, log);
    outer_ranks.mark_used();
    const std::optional<int> code = process.exit_code(kPatience);
    if (!code) launched.trouble = fmt::format("the ranks did not finish in {} minutes", kPatience.count());
    if (code.value_or(0) != 0) launched.trouble = fmt::format("the launcher exited with status {}", *code);
  } catch (const std::system_error& error) {
    launched.trouble = error.what();
  }
  launched.output = read_file(log);
  return launched;
}

int doctor(const DoctorOptions& options) {
  OuterRanks outer_ranks;
  const Environment environment = current_environment();
  const Launcher launcher = choose_launcher(options.launcher, options.ranks, environment);
  const std::optional<OuterLaunch> outer = outer_launch(environment);
  const int default_ranks = std::max(kDefaultRanks, allocated_gpus(environment));
  const int ranks =
      outer ? outer->size : options.ranks.value_or(allocated_ranks(environment).value_or(default_ranks));

  const Json diagnosis = diagnose(launch(launcher, ranks, options.device, outer_ranks));
  fmt::print("{}", options.json ? json_text(diagnosis, 2) + "\n" : diagnosis_text(diagnosis));
  return diagnosis["ok"] == true ? 0 : 3;
}

}  // namespace

Subcommand doctor_subcommand() {
  const auto options = std::make_shared<DoctorOptions>();
  return {.name = "doctor",
          .summary = "Launch ranks, list their devices and check each collective",
          .footer = "Example:\n  lockstep doctor --ranks 8 --device cuda\n\nExits 3 if a check fails.",
          .arguments =
              {
                  argument::integer("--ranks", "N", options->ranks, 1,
                                    "Ranks to launch (default: the allocation, or else 2)"),
                  argument::device(options->device),
                  argument::launcher(options->launcher),
                  argument::flag("--json", options->json, "Print JSON instead of tables"),
              },
          .run = [options](const std::string&) { return doctor(*options); },
          .launches_ranks = true};
}

}  // namespace lockstep
