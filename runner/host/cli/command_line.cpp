// The only file that includes CLI11, which is slow to compile.

#include "cli/command_line.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "cli/output.h"
#include "cli/subcommand.h"
#include "core/build_info.h"
#include "core/error.h"
#include "core/printable.h"
#include "launch/launcher.h"
#include "launch/outer_ranks.h"

namespace lockstep {
namespace {

constexpr int kBadInput = 2;
constexpr int kIncomplete = 3;

void add_argument(CLI::App& command, const Argument& argument) {
  if (argument.count == Argument::Count::none) {
    command.add_flag_callback(argument.name, [&argument] { argument.take(""); }, argument.help);
    return;
  }
  const auto take_all = [&argument](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) argument.take(value);
    } catch (const BadValue& error) {
      const std::string& name = argument.is_flag() ? argument.name : argument.value_name;
      throw CLI::ValidationError(fmt::format("{} {}", name, error.what()));
    }
    return true;
  };
  CLI::Option& option = *command.add_option(argument.name, take_all, argument.help);
  option.type_name(argument.value_name)
      ->required(argument.required || !(argument.is_flag() || argument.may_be_left_out));
  if (argument.count != Argument::Count::one)
    option.expected(1, -1)->allow_extra_args(argument.count == Argument::Count::many);
}

void add_commands(CLI::App& app, const std::vector<Subcommand>& commands) {
  app.set_version_flag("--version", std::string("lockstep ") + kVersion);
  app.require_subcommand(0, 1);
  for (const Subcommand& each : commands) {
    CLI::App& command = *app.add_subcommand(each.name, each.summary);
    for (const Argument& argument : each.arguments) add_argument(command, argument);
    command.footer(each.footer);
  }
  app.footer("Example:\n  lockstep run cases/qwen-image.yaml\n\nEach command has its own --help.");
}

std::string usage_error(const CLI::App& app, const CLI::ParseError& error) {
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

// Returns how many words are left to parse. CLI11 would split a word such as "[a,b]".
int take_words_after_dashes(const std::vector<Subcommand>& commands, int argc, const char* const* argv) {
  const char* const* dashes = std::find(argv, argv + argc, std::string_view("--"));
  for (const Subcommand& command : commands) {
    if (command.after_dashes == nullptr || dashes == argv + argc || command.name != argv[1]) continue;
    command.after_dashes->assign(dashes + 1, argv + argc);
    return static_cast<int>(dashes - argv);
  }
  return argc;
}

int parse_and_run(int argc, const char* const* argv) {
  // Under mpirun or srun every rank gets here with the same arguments, and only rank 0 prints.
  const std::optional<OuterLaunch> outer = outer_launch(current_environment());
  const bool is_rank_zero = !outer || outer->rank == 0;

  CLI::App app(
      "Runs every variant of a model, and reports the first module whose output differs from the reference.",
      "lockstep");
  const std::vector<Subcommand> commands = subcommands();
  add_commands(app, commands);
  try {
    app.parse(take_words_after_dashes(commands, argc, argv), argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    if (is_rank_zero) print_output(text.str());
    return 0;
  } catch (const CLI::ParseError& error) {
    if (!is_rank_zero) return 0;
    throw InputError({}, usage_error(app, error));
  }
  for (const Subcommand& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    if (is_rank_zero) return command.run(argv[0]);
    if (command.launches_ranks && outer->connected) join_outer_launch();
  }
  if (!is_rank_zero) return 0;
  fmt::print(stderr, "{}", app.help());
  return kBadInput;
}

}  // namespace

std::vector<Subcommand> subcommands() {
  return {
      run_subcommand(),   plan_subcommand(),    init_subcommand(),   compare_subcommand(),
      trace_subcommand(), explain_subcommand(), diff_subcommand(),   report_subcommand(),
      gate_subcommand(),  profile_subcommand(), doctor_subcommand(), completion_subcommand(),
  };
}

int run_command_line(int argc, const char* const* argv) {
  try {
    const int exit_code = parse_and_run(argc, argv);
    check_output();
    return exit_code;
  } catch (const InputError& error) {
    std::fprintf(stderr, "%s\n", printable(error.what()).c_str());
    return kBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: error: %s\n", printable(error.what()).c_str());
    return kIncomplete;
  }
}

}  // namespace lockstep
