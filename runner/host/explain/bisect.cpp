#include "explain/bisect.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/glob.h"
#include "explain/range_text.h"
#include "plan/check_case.h"

namespace lockstep::explain {
namespace {

using GroupOf = std::string (*)(const std::string& name);

std::string kind_of_linear(const std::string& name) { return in_any_block(name); }
std::string block_of_linear(const std::string& name) {
  const size_t star = in_any_block(name).find('*');
  return name.substr(0, name.find('.', star));
}
std::string linear_itself(const std::string& name) { return name; }

// Tests each set once.
class RememberingTest {
 public:
  explicit RememberingTest(const SetTest& test) : test_(test) {}

  std::vector<bool> operator()(const std::vector<NameSet>& sets) {
    std::vector<NameSet> fresh;
    for (const NameSet& set : sets) {
      if (known_.try_emplace(set, false).second && !set.empty()) fresh.push_back(set);
    }
    const std::vector<bool> answers = fresh.empty() ? std::vector<bool>() : test_(fresh);
    for (size_t i = 0; i < fresh.size(); ++i) known_[fresh[i]] = answers.at(i);
    std::vector<bool> all(sets.size());
    for (size_t i = 0; i < sets.size(); ++i) all[i] = known_.at(sets[i]);
    return all;
  }

 private:
  const SetTest& test_;
  std::map<NameSet, bool> known_;
};

NameSet without_groups(NameSet set, GroupOf group_of, std::span<const std::string> groups) {
  std::erase_if(set, [&](const std::string& name) { return std::ranges::count(groups, group_of(name)) > 0; });
  return set;
}

// Returns whether some group could be dropped.
bool drop_spare_groups(NameSet& enough, GroupOf group_of, RememberingTest& test) {
  std::set<std::string> distinct;
  for (const std::string& name : enough) distinct.insert(group_of(name));
  const std::vector<std::string> groups(distinct.begin(), distinct.end());
  std::vector<NameSet> sets;
  sets.reserve(groups.size());
  for (const std::string& group : groups) sets.push_back(without_groups(enough, group_of, {&group, 1}));
  const std::vector<bool> is_spare = test(sets);
  std::vector<std::string> spare;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (is_spare[i]) spare.push_back(groups[i]);
  }
  // Each can go alone, but perhaps not all together. The last try is known to be enough.
  for (size_t count = spare.size(); count > 0; count /= 2) {
    NameSet smaller = without_groups(enough, group_of, std::span(spare).first(count));
    if (!test({smaller}).front()) continue;
    enough = std::move(smaller);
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

// The draft's own patch, with these linears dense as well.
DerivedCase with_dense(DerivedCase draft, const Patch& own, const std::vector<std::string>& globs) {
  Cell cell = draft.cell();
  if (draft.find({"patches", cell.patch}) == nullptr) {
    const std::string built_in = std::exchange(cell.patch, "dense-linears");
    if (built_in != kNoPatch) draft.set({"patches", cell.patch, "use"}, Json::array({built_in}));
    draft.set_cell(cell);
  }
  Json dense = globs;
  for (const auto& glob : own.dense) dense.push_back(glob.value);
  draft.set({"patches", cell.patch, "dense"}, dense);
  draft.set({"patches", cell.patch, "unverifiable"}, Json(true));
  return draft;
}

}  // namespace

NameSet minimal_set(NameSet enough, const SetTest& test) {
  RememberingTest remembering(test);
  // The coarse rounds only save runs, so one of each will do. The last goes on until nothing can be dropped.
  drop_spare_groups(enough, kind_of_linear, remembering);
  drop_spare_groups(enough, block_of_linear, remembering);
  while (drop_spare_groups(enough, linear_itself, remembering)) {
  }
  return enough;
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

Bisection bisect(Rerunner& lab, const DerivedCase& draft) {
  const Case test_case = lab.load(draft);
  const NameSet all = split_linears(test_case);
  const auto judge = [&](const std::vector<NameSet>& sets) {
    std::vector<DerivedCase> drafts;
    drafts.reserve(sets.size());
    for (const NameSet& set : sets)
      drafts.push_back(with_dense(draft, test_case.patches.at(draft.cell().patch), globs_for(set, all)));
    std::vector<Verdict> verdicts = lab.judge(drafts);
    // A run that says nothing must not count as one that needs its linears.
    for (const Verdict& verdict : verdicts) {
      if (verdict.status != Status::pass && verdict.status != Status::diverged)
        throw Halted(
            fmt::format("a run with dense linears ended as {}: {}", name_of(verdict.status), verdict.reason));
    }
    return verdicts;
  };

  Bisection result{std::ssize(all)};
  result.persists = judge({all}).front().first_divergence;
  if (result.persists) return result;
  result.linears = minimal_set(all, [&](const std::vector<NameSet>& sets) {
    std::vector<bool> agrees;
    for (const Verdict& verdict : judge(sets)) agrees.push_back(verdict.status == Status::pass);
    return agrees;
  });
  result.globs = globs_for(result.linears, all);
  return result;
}

}  // namespace lockstep::explain
