#pragma once

// Describes lockstep's commands and their arguments, without CLI11's headers, which are slow to compile.

#include <charconv>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// An invalid value for an argument. The parser puts the argument's name before the message.
class BadValue : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A flag such as "--out", or a positional argument, which is required unless `may_be_left_out` is set.
struct Argument {
  enum class Count : uint8_t {
    none,
    one,
    // One value for each use of the flag, so that a positional argument may follow it.
    repeated,
    // All the words that follow.
    many,
  };

  std::string name;
  // The placeholder for the value in --help.
  std::string value_name;
  std::string help;
  Count count = Count::one;
  // Called with each value. May throw BadValue.
  std::function<void(const std::string&)> take;
  std::vector<std::string> choices;
  bool required = false;
  bool may_be_left_out = false;

  bool is_flag() const { return name.starts_with('-'); }
};

struct Subcommand {
  std::string name;
  std::string summary;
  // The end of --help: an example, and the exit codes.
  std::string footer;
  // The arguments write to variables that `run` owns.
  std::vector<Argument> arguments;
  // Takes argv[0], and returns the exit code. May throw InputError.
  std::function<int(const std::string& program)> run;
  // If true, the other processes of an outer mpirun or srun become ranks for this command.
  bool launches_ranks = false;
  // If set, it gets the words after "--", which are then not parsed.
  std::vector<std::string>* after_dashes = nullptr;
};

// Each is defined in cli/NAME.cpp.
Subcommand compare_subcommand();
Subcommand completion_subcommand();
Subcommand diff_subcommand();
Subcommand doctor_subcommand();
Subcommand explain_subcommand();
Subcommand gate_subcommand();
Subcommand init_subcommand();
Subcommand plan_subcommand();
Subcommand profile_subcommand();
Subcommand report_subcommand();
Subcommand run_subcommand();
Subcommand trace_subcommand();

// In the order of --help.
std::vector<Subcommand> subcommands();

// Parses a finite number followed by exactly `unit`.
template <typename Number>
std::optional<Number> parse_exactly(std::string_view text, std::string_view unit = "") {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || std::string_view(end, text.data() + text.size()) != unit ||
      !std::isfinite(value))
    return std::nullopt;
  return value;
}

// Parses --time-limit into seconds, or nullopt if it was not given. Throws InputError.
std::optional<double> parse_time_limit(const std::string& text);

// Builders for Argument. Each takes the name, the variable to write to, and the text for --help.
namespace argument {

Argument flag(std::string name, bool& value, std::string help);
Argument text(std::string name, std::string value_name, std::string& value, std::string help);
Argument choice(std::string name, std::vector<std::string> choices, std::string& value, std::string help);
Argument integer(std::string name, std::string value_name, std::optional<int>& value, int minimum,
                 std::string help);
// Accepts only finite numbers.
Argument number(std::string name, std::string value_name, std::optional<double>& value, std::string help);
Argument repeated(std::string name, std::string value_name, std::vector<std::string>& values,
                  std::string help);
Argument many(std::string name, std::string value_name, std::vector<std::string>& values, std::string help);

Argument device(std::string& value);
Argument launcher(std::string& value);

}  // namespace argument
}  // namespace lockstep
