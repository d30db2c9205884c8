#include "cli/case_options.h"

#include <fmt/format.h>

#include <charconv>
#include <string_view>

#include "cli/checked_plan.h"
#include "cli/stressed_drafts.h"
#include "launch/launcher.h"
#include "plan/selected_cases.h"

namespace lockstep {
namespace {

bool parse_count(std::string_view text, int& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value >= 0;
}

}  // namespace

std::vector<Argument> case_arguments(CaseOptions& options) {
  return {
      argument::many("cases", "PATH", options.paths, "Case files, or folders of them"),
      argument::repeated("--only", "GLOB", options.only, "Keep the combinations whose id matches"),
      argument::repeated("--tag", "TAG", options.tags, "Keep the cases that have this tag"),
      argument::repeated("--set", "KEY=YAML", options.overrides, "Override a key of every case"),
      argument::integer("--stress", "N", options.stress, 1,
                        "Add N variations of each case's dims and lengths"),
      argument::text("--shard", "I/N", options.shard, "Keep part I of N, counted from 0"),
      argument::integer("--ranks", "N", options.ranks, 1,
                        "Ranks to use (default: the allocation, or else the widest layout)"),
      argument::flag("--skip-wide", options.skip_wide,
                     "Skip the layouts that need more ranks than there are"),
  };
}

std::optional<Selection::Shard> parse_shard(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const size_t slash = text.find('/');
  Selection::Shard shard;
  if (slash == std::string::npos || !parse_count(text.substr(0, slash), shard.index) ||
      !parse_count(text.substr(slash + 1), shard.count) || shard.index >= shard.count) {
    throw InputError({}, fmt::format("--shard takes I/N with I from 0 to N-1, such as 0/4, not '{}'", text));
  }
  return shard;
}

std::optional<int> available_ranks(const CaseOptions& options) {
  if (options.ranks) return options.ranks;
  const Environment environment = current_environment();
  if (const auto outer = outer_launch(environment)) return outer->size;
  return allocated_ranks(environment);
}

Plan load_plan(const CaseOptions& options) {
  const Selection selection{options.only, options.tags, parse_shard(options.shard),
                            options.skip_wide ? available_ranks(options) : std::nullopt};
  StressedDrafts cases = read_stressed_drafts(options);
  Plan plan = checked_plan(cases.drafts, selection);
  for (const Case* test_case : selected_cases(plan))
    fmt::print(stderr, "{}", cases.accounts[test_case->name]);
  return plan;
}

}  // namespace lockstep
