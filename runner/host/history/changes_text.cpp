#include <fmt/format.h>

#include <algorithm>

#include "core/format.h"
#include "history/baseline.h"
#include "results/status_text.h"

namespace lockstep {
namespace {

// run.json and the HTML report have the full lists.
constexpr size_t kChangesListed = 12;

template <typename Item, typename Describe>
std::string list_section(const std::string& heading, const std::vector<Item>& items,
                         const Describe& describe_item) {
  if (items.empty()) return "";
  std::string text = fmt::format("\n{} ({})\n", heading, items.size());
  for (size_t i = 0; i < std::min(items.size(), kChangesListed); ++i)
    text += fmt::format("  {}\n", describe_item(items[i]));
  if (items.size() > kChangesListed) text += fmt::format("  and {} more\n", items.size() - kChangesListed);
  return text;
}

std::string change_line(const Change& change, const Style& style) {
  const auto status = [&](const std::optional<Status>& each) {
    return each ? status_text(style, *each, name_of(*each)) : "absent";
  };
  const bool shows_reason = change.now && change.now != Status::pass && change.now != change.before;
  const std::string step = change.before == change.now
                               ? status(change.now)
                               : fmt::format("{} -> {}", status(change.before), status(change.now));
  return fmt::format("{}  {}{}", change.id, step,
                     shows_reason && !change.reason.empty() ? "\n    " + style.dim(change.reason) : "");
}

}  // namespace

std::string to_text(const Changes& changes, const Style& style) {
  const auto combinations = [&](const char* heading, const std::vector<Change>& list) {
    return list_section(style.bold(heading), list,
                        [&](const Change& each) { return change_line(each, style); });
  };
  const auto increase = [](const auto& each) { return fmt::format("{}\n    {}", each.id, describe(each)); };
  // Only the start of a list is shown, so those whose status changed go first.
  std::vector<Change> still_failing = changes.still_failing;
  std::ranges::stable_partition(still_failing, [](const Change& each) { return each.before != each.now; });
  // The most severe lists come last, so that they stay visible in a terminal.
  std::string text =
      list_section(style.bold("Environment"), changes.environment, [](const EnvironmentChange& each) {
        return fmt::format("{}: {} -> {}", each.name, each.before.empty() ? "none" : each.before,
                           each.now.empty() ? "none" : each.now);
      });
  text += combinations("New", changes.added);
  text += combinations("Gone", changes.gone);
  text += combinations("Fixed", changes.fixed);
  text += combinations("Other changes of status", changes.other);
  text += combinations("Not tested this time", changes.untested);
  text += list_section(style.bold("Not checked for drift"), changes.unchecked,
                       [](const auto& each) { return each; });
  text += list_section(style.bold("Noise rising toward the limit"), changes.rising_noise, increase);
  text += list_section(style.bold("Drifted references"), changes.drift, [](const Drift& each) {
    return fmt::format("{}\n    {}", each.reference, describe(each));
  });
  text += combinations("Still failing", still_failing);
  text += list_section(style.bold("Divergences that got far worse"), changes.worse, increase);
  text += combinations("Newly failing", changes.newly_failing);
  return text + fmt::format(
                    "\nAgainst {}: {} newly failing, {} fixed, {} still failing, {} new, {} gone{}{}; {} "
                    "of {} drifted\n",
                    changes.baseline, changes.newly_failing.size(), changes.fixed.size(),
                    changes.still_failing.size(), changes.added.size(), changes.gone.size(),
                    changes.untested.empty() ? "" : fmt::format(", {} not tested", changes.untested.size()),
                    changes.worse.empty() ? "" : fmt::format(", {} far worse", changes.worse.size()),
                    changes.drift.size(), counted(changes.references_checked, "reference"));
}

}  // namespace lockstep
