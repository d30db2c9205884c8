#include "cli/stressed_drafts.h"

#include <algorithm>

#include "cases/load.h"
#include "stress/stress.h"
#include "subjects/check_case.h"

namespace lockstep {

StressedDrafts read_stressed_drafts(const CaseOptions& options) {
  const std::set<int> wanted = wanted_variations(options.stress.value_or(0), options.only);
  StressedDrafts result{read_drafts({options.paths.begin(), options.paths.end()}, options.overrides)};
  if (wanted.empty()) return result;

  bool has_more_to_tell = false;
  std::string unvaried;
  for (Draft& draft : result.drafts) {
    const auto is_tagged = [&](const std::string& tag) {
      return draft.readable && std::ranges::count(draft.readable->tags, tag) > 0;
    };
    if (!options.tags.empty() && std::ranges::none_of(options.tags, is_tagged)) continue;
    // Its mistakes are reported later, at the lines of its own file.
    if (!all_mistakes(draft).empty()) {
      has_more_to_tell = true;
      continue;
    }
    StressedCase stressed = stress_case(*draft.readable, wanted);
    has_more_to_tell = has_more_to_tell || stressed.variations > 0;
    unvaried += stressed.account;
    result.accounts[stressed.test_case.name] = std::move(stressed.account);
    draft.readable = std::move(stressed.test_case);
  }
  if (options.stress && !has_more_to_tell && !unvaried.empty()) {
    unvaried.pop_back();
    throw InputError({}, "--stress found nothing to vary\n" + unvaried);
  }
  return result;
}

}  // namespace lockstep
