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
  const auto has_failed = [&](const std::optional<size_t>& index) {
    return index && outcomes_[*index] && outcomes_[*index]->end != Outcome::End::finished;
  };
  for (const size_t index : run.dependencies()) {
    if (!has_failed(index)) continue;
    const Outcome& outcome = *outcomes_[index];
    const Role role = plan_.runs[index].role;
    const bool was_run = outcome.end != Outcome::End::not_run;
    // Either measure of noise can do without the other.
    if (was_run && role == Role::oracle && !has_failed(run.jitter)) continue;
    if (was_run && role == Role::jitter && run.oracle) continue;
    return Outcome{.end = was_run ? Outcome::End::error : Outcome::End::not_run,
                   .reason = fmt::format("its {} {}: {}", role == Role::jitter ? "jitter run" : name_of(role),
                                         failure_verb(outcome.end), outcome.reason),
                   .hang = outcome.hang};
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
  return static_cast<size_t>(std::ranges::count_if(plan_.combinations, [&](const Combination& each) {
    const auto& exact = each.one_rank;
    return is_done(each.run) && is_done(each.twin) &&
           (!exact || (is_done(exact->run) && is_done(exact->twin)));
  }));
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
