#include "results/loop_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace lockstep {
namespace {

// At most seven steps, evenly spread, and the worst.
std::string error_by_step(const std::vector<StepError>& steps) {
  constexpr size_t kIntervals = 6;
  const auto error_of = [](const StepError& each) { return std::fmax(each.result_error, 0); };
  std::set<size_t> shown{static_cast<size_t>(std::ranges::max_element(steps, {}, error_of) - steps.begin())};
  for (size_t i = 0; i <= kIntervals; ++i) shown.insert(i * (steps.size() - 1) / kIntervals);
  std::vector<std::string> parts;
  for (const size_t index : shown) {
    const double error = steps[index].result_error;
    parts.push_back(
        fmt::format("{}: {}", index, std::isnan(error) ? "not run" : fmt::format("{:.2g}", error)));
  }
  return fmt::format("relative error at step {}", fmt::join(parts, ", "));
}

}  // namespace

std::vector<std::pair<const char*, std::string>> approximation_lines(const CombinationRecord& record) {
  if (!record.approximation || record.verdict.against_one_rank) return {};
  const Approximation& found = *record.approximation;
  std::vector<std::pair<const char*, std::string>> lines{{"result", found.figures_text()}};
  if (!record.steps.empty()) lines.emplace_back("steps", error_by_step(record.steps));
  if (found.module_calls > 0)
    lines.emplace_back("calls",
                       fmt::format("{} of {} module calls skipped", found.skipped_calls, found.module_calls));
  std::vector<std::string> modules;
  modules.reserve(found.modules.size());
  for (const auto& [module, error] : found.modules)
    modules.push_back(fmt::format("{} {:.2g}", module, error));
  if (!modules.empty())
    lines.emplace_back("causes", fmt::format("most error of their own: {}", fmt::join(modules, ", ")));
  return lines;
}

}  // namespace lockstep
