#include "results/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "os/document.h"

namespace lockstep {
namespace {

// Each thing's values, by a name such as "torch" or "python.diffusers".
using Facts = std::map<std::string, std::set<std::string>>;

void merge_value(const std::string& key, const Json& own, Json& merged) {
  if (merged.is_null() || own.type() != merged.type()) {
    if (merged.is_null()) merged = own;
  } else if (own.is_object()) {
    for (const auto& [inner, value] : own.items()) merge_value(inner, value, merged[inner]);
  } else if (own.is_array()) {
    const bool has_one_for_each_rank = key == "devices" || key == "gpus";
    for (const Json& each : own) {
      if (has_one_for_each_rank || std::ranges::count(merged, each) == 0) merged.push_back(each);
    }
  } else if (own.is_number_integer() && (key == "ranks" || key == "launches")) {
    merged = merged.get<int64_t>() + own.get<int64_t>();
  } else if (own.is_string() && key != "launcher") {
    const auto all = merged.get<std::string>();
    const auto one = own.get<std::string>();
    if (("; " + all + "; ").find("; " + one + "; ") == std::string::npos) merged = all + "; " + one;
  }
}

void gather(const std::string& name, const Json& value, Facts& facts) {
  if (value.is_object()) {
    for (const auto& [key, inner] : value.items()) {
      // Which of several like GPUs a job is given changes every night.
      if (name == "gpus" && key != "name") continue;
      const bool adds_nothing = name == "gpus" || key == "packages";
      gather(adds_nothing ? name : fmt::format("{}.{}", name, key), inner, facts);
    }
  } else if (value.is_array()) {
    for (const Json& each : value) gather(name, each, facts);
  } else if (!value.is_null()) {
    const std::string text = value.is_string() ? value.get<std::string>() : json_text(value);
    facts[name].insert(name == "devices" ? text.substr(0, text.find(':')) : text);
  }
}

bool has_a_rank(const Json& environment) { return environment.contains("mpi"); }

}  // namespace

void merge_environment(const Json& shard, Json& merged) { merge_value("", shard, merged); }

std::vector<EnvironmentChange> environment_changes(const Json& before, const Json& now) {
  std::vector<EnvironmentChange> changes;
  if (!before.is_object() || !now.is_object()) return changes;
  for (const auto& [key, value] : now.items()) {
    if (!before.contains(key) || key == "launches" || key == "why_cpu") continue;
    if ((value.is_array() || key == "ranks") && !(has_a_rank(before) && has_a_rank(now))) continue;
    Facts was;
    Facts is;
    gather(key, before.at(key), was);
    gather(key, value, is);
    // These have an entry for each case that ran.
    const bool needs_both = key == "numerics" || key == "tolerances";
    for (const auto& [name, values] : was) is.try_emplace(name);
    for (const auto& [name, values] : is) {
      const std::set<std::string>& earlier = was[name];
      if (earlier == values || (needs_both && (earlier.empty() || values.empty()))) continue;
      changes.push_back(
          {name, fmt::format("{}", fmt::join(earlier, ", ")), fmt::format("{}", fmt::join(values, ", "))});
    }
  }
  return changes;
}

}  // namespace lockstep
