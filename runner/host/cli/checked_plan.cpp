#include "cli/checked_plan.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "plan/check_case.h"
#include "plan/selected_cases.h"

namespace lockstep {
namespace {

bool can_be_planned(const Draft& draft) { return draft.mistakes.empty() || draft.lacks_only_variables; }

}  // namespace

Plan checked_plan(const std::vector<Draft>& drafts, const Selection& selection) {
  std::vector<Case> cases;
  for (const Draft& draft : drafts) {
    if (can_be_planned(draft)) cases.push_back(*draft.readable);
  }
  Plan plan;
  try {
    plan = make_plan(std::move(cases), selection);
  } catch (const InputError&) {
    // Otherwise the tag or id that nothing has may be in a case that could not be read.
    if (std::ranges::all_of(drafts, can_be_planned)) throw;
  }
  std::set<std::string> selected;
  for (const Case* test_case : selected_cases(plan)) selected.insert(test_case->name);

  Diagnostics mistakes;
  for (const Draft& draft : drafts) {
    if (can_be_planned(draft) && !selected.contains(draft.readable->name)) continue;
    for (const auto& [where, message] : all_mistakes(draft)) mistakes.add(where, message);
  }
  mistakes.throw_if_any();
  return plan;
}

}  // namespace lockstep
