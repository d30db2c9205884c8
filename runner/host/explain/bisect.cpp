#include "explain/bisect.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/glob.h"
#include "explain/block_name.h"
#include "plan/check_case.h"

namespace lockstep::explain {
namespace {

// Maps a linear's name to the name of the group that it is dropped with.
using GroupOf = std::string (*)(std::string_view name);

std::string group_by_name(std::string_view name) { return std::string(name); }
std::string group_by_block(std::string_view name) {
  const std::string block = block_of(name);
  return block.empty() ? std::string(name) : block;
}

// Returns `test` with a cache, so that each set is tested once.
SetTest with_cache(const SetTest& test) {
  return [&test, known = std::map<NameSet, bool>()](const std::vector<NameSet>& sets) mutable {
    std::vector<NameSet> untested;
    for (const NameSet& set : sets) {
      if (known.try_emplace(set, false).second && !set.empty()) untested.push_back(set);
    }
    const std::vector<bool> answers = untested.empty() ? std::vector<bool>() : test(untested);
    for (size_t i = 0; i < untested.size(); ++i) known[untested[i]] = answers.at(i);
    std::vector<bool> all(sets.size());
    for (size_t i = 0; i < sets.size(); ++i) all[i] = known.at(sets[i]);
    return all;
  };
}

NameSet without_groups(NameSet set, GroupOf group_of, std::span<const std::string> groups) {
  std::erase_if(set, [&](const std::string& name) { return std::ranges::count(groups, group_of(name)) > 0; });
  return set;
}

// Drops groups that are not needed. Returns true if it dropped any.
bool drop_unneeded_groups(NameSet& sufficient, GroupOf group_of, const SetTest& test) {
  std::set<std::string> distinct;
  for (const std::string& name : sufficient) distinct.insert(group_of(name));
  const std::vector<std::string> groups(distinct.begin(), distinct.end());
  std::vector<NameSet> sets;
  sets.reserve(groups.size());
  for (const std::string& group : groups) sets.push_back(without_groups(sufficient, group_of, {&group, 1}));
  const std::vector<bool> is_unneeded = test(sets);
  std::vector<std::string> unneeded;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (is_unneeded[i]) unneeded.push_back(groups[i]);
  }
  // Each group can be dropped alone, but perhaps not all together. Dropping only one is known to work.
  for (size_t count = unneeded.size(); count > 0; count /= 2) {
    NameSet smaller = without_groups(sufficient, group_of, std::span(unneeded).first(count));
    if (!test({smaller}).front()) continue;
    sufficient = std::move(smaller);
    return true;
  }
  return false;
}

NameSet split_linears(const Case& test_case) {
  NameSet names;
  for (const auto& [path, linear] : blueprint_of(test_case, test_case.presets.at(kDefaultPreset)).linears) {
    if (linear.split != Split::none) names.push_back(path);
  }
  return names;
}

// Extends the case's patch so that the linears in `globs` also run dense.
DerivedCase with_dense(DerivedCase derived, const Patch& patch, const std::vector<std::string>& globs) {
  Cell cell = derived.cell();
  if (derived.find({"patches", cell.patch}) == nullptr) {
    const std::string built_in = std::exchange(cell.patch, "dense-linears");
    if (built_in != kNoPatch) derived.set({"patches", cell.patch, "use"}, Json::array({built_in}));
    derived.set_cell(cell);
  }
  Json dense = globs;
  for (const auto& glob : patch.dense) dense.push_back(glob.value);
  derived.set({"patches", cell.patch, "dense"}, dense);
  derived.set({"patches", cell.patch, "unverifiable"}, Json(true));
  return derived;
}

}  // namespace

NameSet minimal_set(NameSet sufficient, const SetTest& test) {
  const SetTest cached = with_cache(test);
  // The coarse rounds only save tests, so they run once. The last round repeats until it drops nothing.
  drop_unneeded_groups(sufficient, in_any_block, cached);
  drop_unneeded_groups(sufficient, group_by_block, cached);
  while (drop_unneeded_groups(sufficient, group_by_name, cached)) {
  }
  return sufficient;
}

std::vector<std::string> globs_for(const NameSet& chosen, const NameSet& all) {
  std::vector<std::string> globs;
  for (const std::string& name : chosen) {
    if (any_glob_matches(globs, name)) continue;
    const std::string glob = in_any_block(name);
    const auto matches = [&](const std::string& each) { return glob_matches(glob, each); };
    const auto count = std::ranges::count_if(chosen, matches);
    globs.push_back(count > 1 && count == std::ranges::count_if(all, matches) ? glob : name);
  }
  return globs;
}

std::string why_no_bisection(const Case& test_case, const Cell& cell) {
  if (test_case.model.python) return "only a built-in family's linears can run dense";
  return cell.layout.degree("tp") == 1 ? "the layout has no tp" : "";
}

BisectResult bisect(Rerunner& rerunner, const DerivedCase& derived) {
  const Case test_case = rerunner.load(derived);
  const NameSet all = split_linears(test_case);
  const auto judge = [&](const std::vector<NameSet>& sets) {
    std::vector<DerivedCase> derived_cases;
    derived_cases.reserve(sets.size());
    for (const NameSet& set : sets)
      derived_cases.push_back(
          with_dense(derived, test_case.patches.at(derived.cell().patch), globs_for(set, all)));
    std::vector<Verdict> verdicts = rerunner.judge(derived_cases);
    // A run that failed for another reason must not count as a divergence.
    for (const Verdict& verdict : verdicts) {
      if (verdict.status != Status::pass && verdict.status != Status::diverged)
        throw StepAborted(
            fmt::format("a run with dense linears ended as {}: {}", name_of(verdict.status), verdict.reason));
    }
    return verdicts;
  };

  BisectResult result{std::ssize(all)};
  result.persists = judge({all}).front().first_divergence;
  if (result.persists) return result;
  result.linears = minimal_set(all, [&](const std::vector<NameSet>& sets) {
    std::vector<bool> passes;
    for (const Verdict& verdict : judge(sets)) passes.push_back(verdict.status == Status::pass);
    return passes;
  });
  result.globs = globs_for(result.linears, all);
  return result;
}

}  // namespace lockstep::explain
