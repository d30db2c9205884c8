#include "results/find_combination.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/glob.h"

namespace lockstep {
namespace {

constexpr size_t kListed = 5;

std::vector<std::string_view> fields_of(std::string_view id) {
  std::vector<std::string_view> fields;
  while (!id.empty()) {
    const size_t end = std::min(id.find_first_of("/,*"), id.size());
    if (end > 0) fields.push_back(id.substr(0, end));
    id.remove_prefix(std::min(end + 1, id.size()));
  }
  return fields;
}

// An edit distance by field, so that omitted or reordered fields add nothing.
size_t distance(std::string_view given, std::string_view id) {
  const std::vector<std::string_view> fields = fields_of(id);
  size_t total = 0;
  for (const std::string_view wanted : fields_of(given)) {
    size_t least = wanted.size();
    for (const std::string_view field : fields) least = std::min(least, edit_distance(wanted, field));
    total += least;
  }
  return total;
}

std::string list_nearest(const RunRecord& run, const std::string& given) {
  std::vector<std::pair<size_t, std::string_view>> ranked;
  ranked.reserve(run.combinations.size());
  for (const CombinationRecord& each : run.combinations)
    ranked.emplace_back(distance(given, each.id), each.id);
  std::ranges::stable_sort(ranked, {},
                           [](const auto& entry) { return std::pair(entry.first, entry.second.size()); });
  std::string list;
  for (size_t i = 0; i < std::min(kListed, ranked.size()); ++i)
    list += fmt::format("\n  {}", ranked[i].second);
  return list;
}

std::string list_first(const std::vector<const CombinationRecord*>& matches) {
  std::string list;
  for (size_t i = 0; i < std::min(kListed, matches.size()); ++i) list += "\n  " + matches[i]->id;
  if (matches.size() > kListed) list += fmt::format("\n  and {} more", matches.size() - kListed);
  return list;
}

}  // namespace

const CombinationRecord& find_combination(const RunRecord& run, const std::string& id) {
  if (run.combinations.empty()) throw InputError({}, "the run has no combinations");
  for (const std::string& glob : {id, "*" + id + "*"}) {
    std::vector<const CombinationRecord*> matches;
    for (const CombinationRecord& each : run.combinations) {
      if (each.id == id) return each;
      if (glob_matches(glob, each.id)) matches.push_back(&each);
    }
    if (matches.size() == 1) return *matches.front();
    if (!matches.empty()) {
      throw InputError({}, fmt::format("'{}' matches {} combinations; name one of them:{}", id,
                                       matches.size(), list_first(matches)));
    }
  }
  throw InputError({},
                   fmt::format("no combination matches '{}'; the nearest are:{}", id, list_nearest(run, id)));
}

}  // namespace lockstep
