#include "results/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "os/document.h"

namespace lockstep {
namespace {

// An environment's values, by a dotted name such as "torch" or "python.diffusers".
using FlatEnvironment = std::map<std::string, std::set<std::string>>;

void merge_value(const std::string& key, const Json& own, Json& merged) {
  if (merged.is_null() || own.type() != merged.type()) {
    if (merged.is_null()) merged = own;
  } else if (own.is_object()) {
    for (const auto& [inner, value] : own.items()) merge_value(inner, value, merged[inner]);
  } else if (own.is_array()) {
    const bool is_per_rank = key == "devices" || key == "gpus";
    for (const Json& each : own) {
      if (is_per_rank || std::ranges::count(merged, each) == 0) merged.push_back(each);
    }
  } else if (own.is_number_integer() && (key == "ranks" || key == "launches")) {
    merged = merged.get<int64_t>() + own.get<int64_t>();
  } else if (own.is_string() && key != "launcher") {
    const auto all = merged.get<std::string>();
    const auto one = own.get<std::string>();
    if (("; " + all + "; ").find("; " + one + "; ") == std::string::npos) merged = all + "; " + one;
  }
}

void flatten(const std::string& name, const Json& value, FlatEnvironment& flat) {
  if (value.is_object()) {
    for (const auto& [key, inner] : value.items()) {
      // A job gets different GPUs of the same model in every run, so only the model counts.
      if (name == "gpus" && key != "name") continue;
      const bool keeps_name = name == "gpus" || key == "packages";
      flatten(keeps_name ? name : fmt::format("{}.{}", name, key), inner, flat);
    }
  } else if (value.is_array()) {
    for (const Json& each : value) flatten(name, each, flat);
  } else if (!value.is_null()) {
    const std::string text = value.is_string() ? value.get<std::string>() : json_text(value);
    flat[name].insert(name == "devices" ? text.substr(0, text.find(':')) : text);
  }
}

bool ranks_started(const Json& environment) {
  return environment.contains("torch") || environment.contains("mpi");
}

}  // namespace

Json to_json(const Numerics& numerics) {
  return {{"tf32", numerics.tf32},
          {"deterministic", numerics.deterministic},
          {"attention", numerics.attention == Numerics::Attention::math ? "math" : "auto"},
          {"threads", numerics.threads}};
}

void merge_environment(const Json& shard, Json& merged) { merge_value("", shard, merged); }

std::vector<EnvironmentChange> environment_changes(const Json& before, const Json& now) {
  std::vector<EnvironmentChange> changes;
  if (!before.is_object() || !now.is_object()) return changes;
  for (const auto& [key, value] : now.items()) {
    if (!before.contains(key) || key == "launches" || key == "why_cpu") continue;
    if ((value.is_array() || key == "ranks") && !(ranks_started(before) && ranks_started(now))) continue;
    FlatEnvironment old_values;
    FlatEnvironment new_values;
    flatten(key, before.at(key), old_values);
    flatten(key, value, new_values);
    // These have an entry for each case that ran.
    const bool needs_both = key == "numerics" || key == "tolerances";
    for (const auto& [name, values] : old_values) new_values.try_emplace(name);
    for (const auto& [name, values] : new_values) {
      const std::set<std::string>& earlier = old_values[name];
      if (earlier == values || (needs_both && (earlier.empty() || values.empty()))) continue;
      changes.push_back(
          {name, fmt::format("{}", fmt::join(earlier, ", ")), fmt::format("{}", fmt::join(values, ", "))});
    }
  }
  return changes;
}

}  // namespace lockstep
