#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compare/outcome.h"
#include "plan/plan.h"

namespace lockstep {

// Tracks the outcome of each run in a plan. The plan must outlive it.
class RunOutcomes {
 public:
  explicit RunOutcomes(const Plan& plan);

  // Returns nullopt for an id that is not in the plan.
  std::optional<size_t> index_of(const std::string& run) const;
  // Returns nullopt while the run is pending.
  const std::optional<Outcome>& outcome(size_t run) const { return outcomes_[run]; }
  void set(size_t run, std::optional<Outcome> outcome) { outcomes_[run] = std::move(outcome); }

  // If the run's reference has failed, or every measure of its noise has, returns the outcome that it
  // inherits.
  std::optional<Outcome> inherited_failure(const Run& run) const;

  std::vector<size_t> pending() const;
  // Counts the combinations whose runs have all ended.
  size_t combinations_done() const;
  // Returns an outcome for every run. Pending runs become `not_run`, with `reason`.
  std::vector<Outcome> close(const std::string& reason) const;

 private:
  const Plan& plan_;
  std::map<std::string, size_t> indices_;
  std::vector<std::optional<Outcome>> outcomes_;
};

}  // namespace lockstep
