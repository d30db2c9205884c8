#include <fmt/format.h>

#include <algorithm>

#include "cli/output.h"
#include "cli/subcommand.h"
#include "launch/task.h"
#include "os/document.h"
#include "report/doctor_report.h"

namespace lockstep {
namespace {

struct DoctorOptions {
  std::optional<int> ranks;
  std::string device = "auto";
  std::string launcher;
  bool json = false;
};

constexpr int kDefaultRanks = 2;
constexpr double kCheckTimeoutSeconds = 300;

int doctor(const DoctorOptions& options) {
  OuterRanks outer_ranks;
  const Environment environment = current_environment();
  const Launcher launcher = choose_launcher(options.launcher, options.ranks, environment);
  const std::optional<OuterLaunch> outer = outer_launch(environment);
  const int default_ranks = std::max(kDefaultRanks, allocated_gpus(environment));
  const int ranks =
      outer ? outer->size : options.ranks.value_or(allocated_ranks(environment).value_or(default_ranks));

  const Task task{.launcher = launcher,
                  .ranks = ranks,
                  .command = {.kind = RankCommand::Kind::doctor, .device = options.device},
                  .step_timeout = kCheckTimeoutSeconds,
                  .load_timeout = kCheckTimeoutSeconds};
  const Json diagnosis = diagnose(task, run_task(task, outer_ranks));
  print_output(options.json ? json_text(diagnosis, 2) + "\n" : diagnosis_text(diagnosis));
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
                                    "Number of ranks (default: the Slurm allocation, or else 2)"),
                  argument::device(options->device),
                  argument::launcher(options->launcher),
                  argument::flag("--json", options->json, "Print JSON instead of tables"),
              },
          .run = [options](const std::string&) { return doctor(*options); },
          .launches_ranks = true};
}

}  // namespace lockstep
