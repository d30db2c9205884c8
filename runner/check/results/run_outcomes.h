#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/outcome.h"
#include "plan/plan.h"

namespace lockstep {

// Which of a plan's runs have ended, and how. The plan must outlive it.
class RunOutcomes {
 public:
  explicit RunOutcomes(const Plan& plan);

  // Nothing for an id that the plan doesn't have.
  std::optional<size_t> index_of(const std::string& run) const;
  // Nothing while the run is pending.
  const std::optional<Outcome>& outcome(size_t run) const { return outcomes_[run]; }
  void set(size_t run, std::optional<Outcome> outcome) { outcomes_[run] = std::move(outcome); }

  // How a variant ends without running, because its reference or oracle ended badly; else nothing.
  std::optional<Outcome> inherited_failure(const Run& run) const;

  std::vector<size_t> pending() const;
  // The combinations whose runs have all ended.
  size_t combinations_done() const;
  // An outcome for each of the plan's runs. Pending ones are `not_run`, for the reason given.
  std::vector<Outcome> close(const std::string& reason) const;

 private:
  const Plan& plan_;
  std::map<std::string, size_t> indices_;
  std::vector<std::optional<Outcome>> outcomes_;
};

}  // namespace lockstep
