#include "results/run_outcomes.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

std::string_view failure_verb(Outcome::End end) {
  switch (end) {
    case Outcome::End::crashed:
      return "crashed";
    case Outcome::End::timeout:
      return "timed out";
    case Outcome::End::not_run:
      return "was not run";
    default:
      return "failed";
  }
}

}  // namespace

RunOutcomes::RunOutcomes(const Plan& plan) : plan_(plan), outcomes_(plan.runs.size()) {
  for (size_t index = 0; index < plan.runs.size(); ++index) indices_[plan.runs[index].id] = index;
}

std::optional<size_t> RunOutcomes::index_of(const std::string& run) const {
  const auto found = indices_.find(run);
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Outcome> RunOutcomes::inherited_failure(const Run& run) const {
  for (const auto& [name, index] : {std::pair{"reference", run.reference}, std::pair{"oracle", run.oracle}}) {
    if (!index) continue;
    const std::optional<Outcome>& outcome = outcomes_[*index];
    if (!outcome || outcome->end == Outcome::End::finished) continue;
    return Outcome::ended(outcome->end == Outcome::End::not_run ? Outcome::End::not_run : Outcome::End::error,
                          fmt::format("its {} {}: {}", name, failure_verb(outcome->end), outcome->reason));
  }
  return std::nullopt;
}

std::vector<size_t> RunOutcomes::pending() const {
  std::vector<size_t> runs;
  for (size_t index = 0; index < outcomes_.size(); ++index) {
    if (!outcomes_[index]) runs.push_back(index);
  }
  return runs;
}

size_t RunOutcomes::combinations_done() const {
  const auto is_done = [&](const std::optional<size_t>& run) { return !run || outcomes_[*run].has_value(); };
  return static_cast<size_t>(std::ranges::count_if(
      plan_.combinations, [&](const Combination& each) { return is_done(each.run) && is_done(each.twin); }));
}

std::vector<Outcome> RunOutcomes::close(const std::string& reason) const {
  std::vector<Outcome> outcomes;
  outcomes.reserve(outcomes_.size());
  for (const auto& each : outcomes_) {
    outcomes.push_back(each ? *each : Outcome::ended(Outcome::End::not_run, reason));
  }
  return outcomes;
}

}  // namespace lockstep
