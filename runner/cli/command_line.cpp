// The only file that includes CLI11, which is slow to compile. It fills plain structs and calls a command.

#include "cli/command_line.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "cli/doctor.h"
#include "cli/init.h"
#include "cli/plan.h"
#include "cli/run.h"
#include "cli/trace.h"
#include "core/build_info.h"
#include "core/error.h"
#include "launch/launcher.h"
#include "launch/outer_ranks.h"

namespace lockstep {
namespace {

constexpr int kBadInput = 2;
constexpr int kIncomplete = 3;

struct Options {
  RunOptions run;
  PlanOptions plan;
  TraceOptions trace;
  DoctorOptions doctor;
  std::string init;
};

// Each use takes one value, so that a case file may follow it.
void add_repeatable(CLI::App& command, const char* name, std::vector<std::string>& values,
                    const char* value_name, const char* help) {
  command.add_option(name, values, help)->type_name(value_name)->allow_extra_args(false);
}

void add_ranks(CLI::App& command, std::optional<int>& ranks, const char* help) {
  const auto set_ranks = [&ranks](int given) {
    if (given < 1) throw CLI::ValidationError("--ranks must be at least 1");
    ranks = given;
  };
  command.add_option_function<int>("--ranks", set_ranks, help)->type_name("N");
}

// An empty value, as from a shell variable that is not set, must not pass for a flag that was left out.
void add_text(CLI::App& command, const char* name, std::string& value, const char* value_name,
              const char* help) {
  const auto refuse_empty = [](const std::string& given) {
    return std::string(given.empty() ? "it is empty" : "");
  };
  command.add_option(name, value, help)->type_name(value_name)->check(CLI::Validator(refuse_empty, ""));
}

void add_case_options(CLI::App& command, CaseOptions& options) {
  command.add_option("cases", options.paths, "Case files, or folders of them")->type_name("PATH")->required();
  add_repeatable(command, "--only", options.only, "GLOB", "Keep the combinations whose id matches");
  add_repeatable(command, "--tag", options.tags, "TAG", "Keep the cases that have this tag");
  add_repeatable(command, "--set", options.overrides, "KEY=YAML", "Override a key of every case");
  add_text(command, "--shard", options.shard, "I/N", "Keep part I of N, counted from 0");
  add_ranks(command, options.ranks, "Ranks to use (default: the allocation, or else the widest layout)");
  command.add_flag("--skip-wide", options.skip_wide, "Skip the layouts that need more ranks than there are");
}

CLI::Validator one_of(const std::vector<std::string>& names) {
  return {[names](const std::string& given) {
            if (std::ranges::find(names, given) != names.end()) return std::string();
            return fmt::format("unknown value '{}'{}", given, suggestion(given, names));
          },
          ""};
}

void add_launch_options(CLI::App& command, std::string& device, std::string& launcher) {
  command.add_option("--device", device, "Where the models run (default: auto)")
      ->type_name("auto|cpu|cuda")
      ->check(one_of({"auto", "cpu", "cuda"}));
  command.add_option("--launcher", launcher, "What starts the ranks (default: srun under Slurm)")
      ->type_name("mpirun|srun")
      ->check(one_of({"mpirun", "srun"}));
}

void add_run(CLI::App& app, RunOptions& options) {
  CLI::App& command = *app.add_subcommand("run", "Run every combination and compare it with its reference");
  add_case_options(command, options.cases);
  add_text(command, "--out", options.out, "DIR", "The run folder (default: a new one under results/)");
  add_launch_options(command, options.device, options.launcher);
  command.add_flag("--resume", options.resume, "Finish the run that --out holds");
  add_text(command, "--time-limit", options.time_limit, "TIME",
           "Stop cleanly after 90s, 45m, 1h30m or 01:30:00");
  command.add_flag("--json", options.json, "Print run.json instead of the matrix");
  command.footer(
      "Example:\n  lockstep run cases/qwen-image.yaml --only '*ulysses=2' --out results/ulysses\n\n"
      "Exits 0 if all agreed, 1 on a divergence, 2 on bad input, 3 if something was left untested.");
}

void add_plan(CLI::App& app, PlanOptions& options) {
  CLI::App& command = *app.add_subcommand("plan", "Check the cases; list combinations, ranks and storage");
  add_case_options(command, options.cases);
  command.add_flag("--json", options.json, "Print JSON instead of a table");
  command.footer("Example:\n  lockstep plan cases/qwen-image.yaml --set 'matrix.seed=[1,2,3]'");
}

void add_trace(CLI::App& app, TraceOptions& options) {
  CLI::App& command = *app.add_subcommand("trace", "Show one combination of a run, tap by tap");
  command.add_option("folder", options.run_folder, "The run folder")->type_name("RUN")->required();
  command.add_option("id", options.id, "A combination's id, or a glob or a part that matches just one")
      ->type_name("ID")
      ->required();
  add_repeatable(command, "--taps", options.selection.taps, "GLOB", "Keep the taps that match");
  const auto set_sample = [&options](int sample) { options.selection.sample = sample; };
  command.add_option_function<int>("--sample", set_sample, "Show this sample (default: each tap's worst)")
      ->type_name("I");
  command.add_flag("--twin", options.selection.twin, "Show the float32 twin's figures");
  command.add_flag("--json", options.json, "Print JSON instead of a table");
  command.footer(
      "Example:\n  lockstep trace results/ulysses '0,dtype=float32,batch=2,ulysses' --taps "
      "'*blocks.0.attn*'");
}

void add_doctor(CLI::App& app, DoctorOptions& options) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Launch ranks, list their devices and check each collective");
  add_ranks(command, options.ranks, "Ranks to launch (default: the allocation, or else 2)");
  add_launch_options(command, options.device, options.launcher);
  command.add_flag("--json", options.json, "Print JSON instead of tables");
  command.footer("Example:\n  lockstep doctor --ranks 8 --device cuda\n\nExits 3 if a check fails.");
}

void add_init(CLI::App& app, std::string& subject) {
  CLI::App& command = *app.add_subcommand("init", "Print a case to start from");
  command.add_option("model", subject, "A built-in family's name, or a diffusers checkpoint folder")
      ->type_name("FAMILY|CHECKPOINT")
      ->required();
  command.footer("Example:\n  lockstep init qwen_image > my-case.yaml");
}

void add_commands(CLI::App& app, Options& options) {
  app.set_version_flag("--version", std::string("lockstep ") + kVersion);
  app.require_subcommand(0, 1);
  add_run(app, options.run);
  add_plan(app, options.plan);
  add_trace(app, options.trace);
  add_init(app, options.init);
  add_doctor(app, options.doctor);
  app.footer("Example:\n  lockstep run cases/qwen-image.yaml\n\nEach command has its own --help.");
}

int dispatch(const CLI::App& app, const Options& options) {
  if (app.got_subcommand("run")) return run(options.run);
  if (app.got_subcommand("plan")) return plan(options.plan);
  if (app.got_subcommand("trace")) return trace(options.trace);
  if (app.got_subcommand("init")) return init(options.init);
  if (app.got_subcommand("doctor")) return doctor(options.doctor);
  fmt::print(stderr, "{}", app.help());
  return kBadInput;
}

std::string complaint(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> given = app.get_subcommands();
  if (!given.empty())
    return fmt::format("{}; see `lockstep {} --help`", error.what(), given.front()->get_name());
  const std::vector<std::string> extra = app.remaining();
  if (extra.empty() || extra.front().starts_with('-'))
    return fmt::format("{}; see `lockstep --help`", error.what());
  std::vector<std::string> known;
  for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
  return fmt::format("unknown command '{}'{}", extra.front(), suggestion(extra.front(), known));
}

int parse_and_run(int argc, const char* const* argv) {
  // Under mpirun or srun every rank gets here with the same arguments, and only rank 0 speaks.
  const std::optional<OuterLaunch> outer = outer_launch(current_environment());
  const bool speaks = !outer || outer->rank == 0;

  CLI::App app("Runs every variant of a model, and names the first module that leaves its reference.",
               "lockstep");
  Options options;
  options.run.program = argv[0];
  add_commands(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return speaks ? app.exit(request) : 0;
  } catch (const CLI::ParseError& error) {
    if (!speaks) return 0;
    throw InputError({}, complaint(app, error));
  }
  if (speaks) return dispatch(app, options);
  if ((app.got_subcommand("run") || app.got_subcommand("doctor")) && outer->connected) join_outer_launch();
  return 0;
}

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  try {
    return parse_and_run(argc, argv);
  } catch (const InputError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return kBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: error: %s\n", error.what());
    return kIncomplete;
  }
}

}  // namespace lockstep
