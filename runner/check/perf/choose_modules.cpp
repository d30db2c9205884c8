#include "perf/choose_modules.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "cases/tap_name.h"
#include "core/error.h"
#include "core/glob.h"
#include "core/suggestions.h"

namespace lockstep {
namespace {

// True for an item of the outermost module list on its path.
bool is_block(const std::string& module) {
  return module.find('.') != std::string::npos && is_selected({TapSelection::Kind::blocks}, module);
}

// Deeper lists, such as a text refiner's, count only if the model has no others.
std::vector<std::string> outermost_blocks(const std::vector<std::string>& modules) {
  std::map<std::ptrdiff_t, std::vector<std::string>> by_depth;
  for (const std::string& module : modules) {
    if (is_block(module)) by_depth[std::ranges::count(module, '.')].push_back(module);
  }
  return by_depth.empty() ? std::vector<std::string>() : by_depth.begin()->second;
}

}  // namespace

std::vector<std::string> matching_modules(const std::vector<std::string>& modules,
                                          const std::vector<std::string>& globs, const std::string& source) {
  Diagnostics errors;
  for (const std::string& glob : globs) {
    if (std::ranges::any_of(modules, [&](const std::string& module) { return glob_matches(glob, module); }))
      continue;
    errors.add({}, fmt::format("--modules '{}' matches no module {}{}", glob, source,
                               short_suggestion(glob, modules, "there are")));
  }
  errors.throw_if_any();
  std::vector<std::string> matching;
  std::ranges::copy_if(modules, std::back_inserter(matching),
                       [&](const std::string& module) { return any_glob_matches(globs, module); });
  return matching;
}

std::vector<std::string> default_modules(const std::vector<std::string>& modules) {
  const std::vector<std::string> blocks = outermost_blocks(modules);
  if (blocks.empty()) return {std::string(kOutput)};
  std::vector<std::string> chosen;
  chosen.reserve(3);
  for (const size_t index : std::set<size_t>{0, blocks.size() / 2, blocks.size() - 1})
    chosen.push_back(blocks[index]);
  return chosen;
}

}  // namespace lockstep
