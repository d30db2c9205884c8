#include "cli/stressed_drafts.h"

#include <algorithm>

#include "cases/load.h"
#include "plan/check_case.h"
#include "stress/stress.h"

namespace lockstep {
namespace {

// Whether `glob` asks for variations, and perhaps for those of the case called `name`.
bool may_choose_variations(const std::string& glob, const std::string& name) {
  const std::string fixed = glob.substr(0, glob.find('*'));
  const std::string start = name + "/";
  return glob.find("stress") != std::string::npos && (fixed.starts_with(start) || start.starts_with(fixed));
}

}  // namespace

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
    if (std::vector<Diagnostic> mistakes = all_mistakes(draft); !mistakes.empty()) {
      has_more_to_tell = true;
      const auto chooses_it = [&](const std::string& glob) {
        return draft.readable && may_choose_variations(glob, draft.readable->name);
      };
      // It gets no variations, so the selection would pass over it in silence.
      if (std::ranges::any_of(options.only, chooses_it)) draft = {.mistakes = std::move(mistakes)};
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
