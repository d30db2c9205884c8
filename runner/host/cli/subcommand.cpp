#include "cli/subcommand.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/format.h"

namespace lockstep {

std::optional<double> parse_time_limit(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::optional<double> seconds = parse_duration(text);
  if (seconds && *seconds > 0) return seconds;
  throw InputError(
      {}, fmt::format("--time-limit takes a time such as 90s, 45m, 1h30m or 01:30:00, not '{}'", text));
}

namespace argument {

Argument flag(std::string name, bool& value, std::string help) {
  return {std::move(name), "", std::move(help), Argument::Count::none,
          [&value](const std::string&) { value = true; }};
}

Argument text(std::string name, std::string value_name, std::string& value, std::string help) {
  return {std::move(name), std::move(value_name), std::move(help), Argument::Count::one,
          [&value](const std::string& given) {
            // An unset shell variable gives an empty value, which must not look like an omitted flag.
            if (given.empty()) throw BadValue("is empty");
            value = given;
          }};
}

Argument choice(std::string name, std::vector<std::string> choices, std::string& value, std::string help) {
  const auto take = [&value, choices](const std::string& given) {
    if (std::ranges::count(choices, given) == 0)
      throw BadValue(fmt::format("has the unknown value '{}'{}", given, suggestion(given, choices)));
    value = given;
  };
  std::string value_name = fmt::format("{}", fmt::join(choices, "|"));
  return {std::move(name),   std::move(value_name), std::move(help), Argument::Count::one, take,
          std::move(choices)};
}

Argument integer(std::string name, std::string value_name, std::optional<int>& value, int minimum,
                 std::string help) {
  return {std::move(name), std::move(value_name), std::move(help), Argument::Count::one,
          [&value, minimum](const std::string& given) {
            value = parse_exactly<int>(given);
            if (!value) throw BadValue(fmt::format("takes a whole number, not '{}'", given));
            if (*value < minimum) throw BadValue(fmt::format("must be at least {}", minimum));
          }};
}

Argument number(std::string name, std::string value_name, std::optional<double>& value, std::string help) {
  return {std::move(name), std::move(value_name), std::move(help), Argument::Count::one,
          [&value](const std::string& given) {
            value = parse_exactly<double>(given);
            if (!value) throw BadValue(fmt::format("takes a number, not '{}'", given));
          }};
}

Argument repeated(std::string name, std::string value_name, std::vector<std::string>& values,
                  std::string help) {
  return {std::move(name), std::move(value_name), std::move(help), Argument::Count::repeated,
          [&values](const std::string& given) { values.push_back(given); }};
}

Argument many(std::string name, std::string value_name, std::vector<std::string>& values, std::string help) {
  Argument made = repeated(std::move(name), std::move(value_name), values, std::move(help));
  made.count = Argument::Count::many;
  return made;
}

Argument device(std::string& value) {
  return choice("--device", {"auto", "cpu", "cuda"}, value,
                "The device that runs the models (default: auto)");
}

Argument launcher(std::string& value) {
  return choice("--launcher", {"mpirun", "srun"}, value,
                "The MPI launcher (default: srun under Slurm, or else mpirun)");
}

}  // namespace argument
}  // namespace lockstep
