#include "perf/gate_settings.h"

#include <fmt/format.h>

#include <sstream>
#include <utility>

#include "cases/reader.h"

namespace lockstep {
namespace {

std::vector<std::string> patch_list(const std::vector<std::string>& arguments) {
  std::vector<std::string> names;
  for (const std::string& argument : arguments) {
    std::istringstream list(argument + ",");
    for (std::string name; std::getline(list, name, ',');) {
      if (name.empty()) throw InputError({}, "--patch has an empty name: " + in_quotes(argument));
      names.push_back(name);
    }
  }
  return names;
}

// The values are read as a YAML list, so that each may be a list itself.
Json swept_values(const std::string& sweep) {
  const size_t equals = sweep.find('=');
  Json values;
  if (equals != std::string::npos && equals > 0 && sweep.find('.') > equals) {
    const Source source("--sweep", "[" + sweep.substr(equals + 1) + "]");
    Diagnostics errors;
    values = Reader(errors, {}).json(parse_yaml(source, 0, errors));
    errors.throw_if_any();
  }
  if (values.is_array() && !values.empty()) return values;
  throw InputError({}, "--sweep takes an option's name and its values, such as threshold=0.1,0.2, not " +
                           in_quotes(sweep));
}

// Every combination of the swept values, each as an object of options.
std::vector<Json> option_sets(const std::vector<std::string>& sweeps) {
  std::vector<Json> sets{Json::object()};
  for (const std::string& sweep : sweeps) {
    const Json values = swept_values(sweep);
    const std::string key = sweep.substr(0, sweep.find('='));
    if (sets.front().contains(key))
      throw InputError({}, fmt::format("--sweep names {} twice", in_quotes(key)));
    for (const Json& earlier : std::exchange(sets, {})) {
      for (const Json& value : values) sets.emplace_back(earlier)[key] = value;
    }
  }
  return sets;
}

GateSetting with_options(CellChoice choice, const Json& options) {
  std::string label = choice.patch;
  for (const auto& option : options.items()) {
    const Json& value = option.value();
    choice.overrides.push_back(
        fmt::format("patches.{}.options.{}={}", choice.patch, option.key(), value.dump()));
    label += fmt::format(" {}={}", option.key(), value.is_string() ? value.get<std::string>() : value.dump());
  }
  return {label, choose_cell(choice)};
}

}  // namespace

std::vector<GateSetting> choose_settings(CellChoice choice, const std::vector<std::string>& patches,
                                         const std::vector<std::string>& sweeps) {
  const std::vector<Json> sets = option_sets(sweeps);
  std::vector<GateSetting> settings;
  for (const std::string& patch : patch_list(patches)) {
    choice.patch = patch;
    if (!sweeps.empty() && with_options(choice, Json::object()).patch().python.empty())
      throw InputError({},
                       fmt::format("--sweep sets the options of a 'python' function, and patch {} has none",
                                   in_quotes(patch)));
    for (const Json& options : sets) settings.push_back(with_options(choice, options));
    // The matrix may list the other patches with other cells first.
    Cell cell = settings.front().chosen.cell;
    cell.patch = kNoPatch;
    choice.only = {combination_id(settings.front().chosen.test_case.name, cell)};
  }
  return settings;
}

}  // namespace lockstep
