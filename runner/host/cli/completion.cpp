#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cli/output.h"
#include "cli/subcommand.h"

namespace lockstep {
namespace {

// If no word matches, `-o default` lets bash complete a path.
constexpr std::string_view kBashCompletion =
    R"bash(# Completion for lockstep. Load it with: source <(lockstep completion bash)
_lockstep() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} words='' flags=''
  # bash splits --flag=value at the sign.
  if [[ $current == = ]]; then
    current=''
  elif [[ $previous == = ]]; then
    previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  fi
  if ((COMP_CWORD == 1)); then
    compopt +o default 2>/dev/null
    words='{}' flags='--help --version'
  else
    case "${{COMP_WORDS[1]}} $previous" in
{}    esac
  fi
  if [[ $current == -* ]]; then words=$flags; fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _lockstep lockstep
)bash";

bool takes_a_path(const Argument& argument) {
  constexpr std::array<std::string_view, 5> kPathNames{"DIR", "FILE", "PATH", "RUN", "CASE"};
  return std::ranges::find(kPathNames, argument.value_name) != kPathNames.end();
}

// Returns one command's branches of the bash `case`, which matches the command and the previous word.
std::string completion_branches(const Subcommand& command) {
  std::string branches;
  std::vector<std::string> flags{"--help"};
  std::vector<std::string> positional;
  for (const Argument& argument : command.arguments) {
    if (!argument.is_flag()) {
      positional.insert(positional.end(), argument.choices.begin(), argument.choices.end());
      continue;
    }
    flags.push_back(argument.name);
    if (argument.count == Argument::Count::none) continue;
    branches += fmt::format("      '{} {}') {}words='{}' ;;\n", command.name, argument.name,
                            takes_a_path(argument) ? "" : "compopt +o default 2>/dev/null; ",
                            fmt::join(argument.choices, " "));
  }
  return branches + fmt::format("      '{} '*) words='{}' flags='{}' ;;\n", command.name,
                                fmt::join(positional, " "), fmt::join(flags, " "));
}

int print_completion() {
  std::vector<std::string> names;
  std::string branches;
  for (const Subcommand& command : subcommands()) {
    names.push_back(command.name);
    branches += completion_branches(command);
  }
  print_output(fmt::format(kBashCompletion, fmt::join(names, " "), branches));
  return 0;
}

}  // namespace

Subcommand completion_subcommand() {
  const auto shell = std::make_shared<std::string>();
  return {
      .name = "completion",
      .summary = "Print a shell completion script for commands and flags",
      .footer = "Example:\n  lockstep completion bash > ~/.local/share/bash-completion/completions/lockstep",
      .arguments = {argument::choice("shell", {"bash"}, *shell, "The shell")},
      .run = [shell](const std::string&) { return print_completion(); }};
}

}  // namespace lockstep
