#include "plan/select.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cases/matrix.h"
#include "core/glob.h"

namespace lockstep {
namespace {

void check_tags(const std::vector<Case>& cases, const std::vector<std::string>& wanted) {
  std::set<std::string> known;
  for (const Case& test_case : cases) known.insert(test_case.tags.begin(), test_case.tags.end());
  Diagnostics diagnostics;
  for (const std::string& tag : wanted) {
    if (known.contains(tag)) continue;
    diagnostics.add(
        {}, fmt::format("no case has the tag '{}'{}", tag, suggestion(tag, {known.begin(), known.end()})));
  }
  diagnostics.throw_if_any();
}

void keep_only(std::vector<Combination>& combinations, const std::vector<std::string>& globs) {
  // A selection may list thousands of whole ids, so those are looked up instead of matched.
  std::map<std::string, bool> is_selected;
  for (const Combination& one : combinations) is_selected[one.id] = false;
  const auto select = [&](const std::string& glob) {
    if (const auto whole = is_selected.find(glob); whole != is_selected.end()) return whole->second = true;
    bool has_match = false;
    for (auto& [id, selected] : is_selected) {
      if (glob_matches(glob, id)) selected = has_match = true;
    }
    return has_match;
  };
  Diagnostics diagnostics;
  for (const std::string& glob : globs) {
    if (select(glob)) continue;
    const std::string example = combinations.empty() ? "" : "; an id looks like " + combinations.front().id;
    diagnostics.add({}, fmt::format("--only '{}' matches no combination{}", glob, example));
  }
  diagnostics.throw_if_any();
  std::erase_if(combinations, [&](const Combination& one) { return !is_selected.at(one.id); });
}

// Consecutive combinations with the same case, preset and seed. They share references and twins.
struct Group {
  size_t begin = 0;
  size_t end = 0;
  int64_t ranks = 0;
};

std::vector<Group> groups_of(const std::vector<Combination>& combinations) {
  const auto key = [&](size_t i) {
    return std::tie(combinations[i].case_index, combinations[i].cell.preset, combinations[i].cell.seed);
  };
  std::vector<Group> groups;
  for (size_t i = 0; i < combinations.size(); ++i) {
    if (i == 0 || key(i) != key(i - 1)) groups.push_back({i, i, 0});
    ++groups.back().end;
    groups.back().ranks += combinations[i].cell.layout.ranks();
  }
  return groups;
}

// Assigns the groups, largest first, each to the least loaded shard. The loads ignore --skip-wide, so that
// shards on allocations of different sizes compute the same assignment.
std::vector<Combination> shard_of(std::vector<Combination> combinations, const Selection::Shard& shard) {
  if (shard.index < 0 || shard.index >= shard.count) {
    throw InputError(
        {}, fmt::format("--shard {}/{} is out of range; shards count from 0", shard.index, shard.count));
  }
  std::vector<Group> groups = groups_of(combinations);
  std::ranges::stable_sort(groups, std::greater<>(), &Group::ranks);
  std::set<std::pair<int64_t, int>> loads;
  for (int index = 0; index < shard.count && loads.size() < groups.size(); ++index) loads.emplace(0, index);

  std::vector<Group> assigned;
  for (const Group& group : groups) {
    const auto [load, index] = loads.extract(loads.begin()).value();
    loads.emplace(load + group.ranks, index);
    if (index == shard.index) assigned.push_back(group);
  }
  std::ranges::sort(assigned, {}, &Group::begin);
  std::vector<Combination> kept;
  for (const Group& group : assigned) {
    for (size_t i = group.begin; i < group.end; ++i) kept.push_back(std::move(combinations[i]));
  }
  return kept;
}

}  // namespace

std::vector<Combination> select_combinations(const std::vector<Case>& cases, const Selection& selection) {
  check_tags(cases, selection.tags);
  std::vector<Combination> combinations;
  for (size_t index = 0; index < cases.size(); ++index) {
    const Case& test_case = cases[index];
    if (!selection.tags.empty() &&
        std::ranges::find_first_of(test_case.tags, selection.tags) == test_case.tags.end())
      continue;
    for (Cell& cell : cells_of(test_case.matrix)) {
      std::string id = combination_id(test_case.name, cell);
      combinations.push_back({std::move(id), index, std::move(cell)});
    }
  }
  if (!selection.only.empty()) keep_only(combinations, selection.only);
  if (selection.shard) return shard_of(std::move(combinations), *selection.shard);
  return combinations;
}

}  // namespace lockstep
