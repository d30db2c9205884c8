#include "explain/shrink.h"

#include <map>
#include <set>

#include "explain/shrink_steps.h"

namespace lockstep::explain {
namespace {

// Per launch. The largest reductions come first: they run fastest, and if one works the rest are not needed.
constexpr size_t kTrialsPerGroup = 3;

class Shrinker {
 public:
  Shrinker(Rerunner& rerunner, DerivedCase derived, std::string tap, DivergenceKind kind)
      : rerunner_(rerunner), derived_(std::move(derived)), tap_(std::move(tap)), kind_(kind) {}

  const DerivedCase& derived() const { return derived_; }

  void shrink_fully() {
    // Reduce depth first, because that makes every later run cheaper.
    try_groups(depth_steps(rerunner_.load(derived_), tap_));
    // A step that failed on a larger case may work now, so retry all steps until nothing changes.
    for (bool changed = true; changed;) {
      changed = false;
      failed_steps_.clear();
      for (Progress progress = Progress::tried; progress != Progress::none;) {
        const Case loaded = rerunner_.load(derived_);
        std::vector<ShrinkGroup> groups = depth_steps(loaded, tap_);
        std::ranges::move(size_steps(loaded, derived_), std::back_inserter(groups));
        progress = try_groups(groups);
        changed = changed || progress == Progress::shrunk;
      }
    }
  }

 private:
  enum class Progress : uint8_t { none, tried, shrunk };

  struct Trial {
    size_t group = 0;
    const ShrinkStep* step = nullptr;
  };

  static std::string key_of(const DerivedCase& derived) { return derived.text("key"); }

  // Chooses the steps to try next, and appends the resulting cases to `candidates`.
  std::vector<Trial> choose_trials(const std::vector<ShrinkGroup>& groups,
                                   std::vector<DerivedCase>& candidates) {
    std::vector<Trial> trials;
    std::set<std::string> seen{key_of(derived_)};
    for (size_t group = 0; group < groups.size(); ++group) {
      const size_t before = trials.size();
      for (const ShrinkStep& step : groups[group]) {
        if (trials.size() - before == kTrialsPerGroup) break;
        DerivedCase smaller = derived_;
        step.apply(smaller);
        const bool is_new = seen.insert(key_of(smaller)).second;
        if (!is_new || failed_steps_.contains(step.name) || !may_diverge(smaller)) continue;
        trials.push_back({group, &step});
        candidates.push_back(std::move(smaller));
      }
    }
    return trials;
  }

  // Returns false if the case is invalid, would be skipped, or is known to lose the divergence.
  bool may_diverge(const DerivedCase& derived) {
    const auto [entry, is_new] = may_diverge_.try_emplace(key_of(derived), false);
    if (!is_new) return entry->second;
    try {
      entry->second = make_plan({rerunner_.load(derived)}).combinations.front().run.has_value();
    } catch (const InputError&) {
      return false;
    }
    return entry->second;
  }

  std::vector<bool> still_diverge(const std::vector<DerivedCase>& candidates) {
    const std::vector<Verdict> verdicts = rerunner_.judge(candidates);
    std::vector<bool> kept(candidates.size());
    for (size_t i = 0; i < candidates.size(); ++i) {
      const std::optional<Divergence>& first = verdicts[i].first_divergence;
      may_diverge_[key_of(candidates[i])] = kept[i] =
          first && first->tap == tap_ && verdicts[i].divergence_kind == kind_;
    }
    return kept;
  }

  Progress try_groups(const std::vector<ShrinkGroup>& groups) {
    std::vector<DerivedCase> candidates;
    const std::vector<Trial> trials = choose_trials(groups, candidates);
    if (trials.empty()) return Progress::none;
    const std::vector<bool> kept = still_diverge(candidates);

    // Combine the best working step of each group: the first group's, then the first two groups', and so on.
    std::vector<DerivedCase> combined;
    std::set<size_t> applied_groups;
    for (size_t i = 0; i < trials.size(); ++i) {
      if (!kept[i]) failed_steps_.insert(trials[i].step->name);
      if (!kept[i] || !applied_groups.insert(trials[i].group).second) continue;
      DerivedCase next = combined.empty() ? derived_ : combined.back();
      trials[i].step->apply(next);
      if (may_diverge(next)) combined.push_back(std::move(next));
    }
    if (combined.empty()) return Progress::tried;
    derived_ = combined.front();
    combined.erase(combined.begin());
    const std::vector<bool> kept_combined = still_diverge(combined);
    for (size_t i = 0; i < combined.size(); ++i) {
      if (kept_combined[i]) derived_ = combined[i];
    }
    return Progress::shrunk;
  }

  Rerunner& rerunner_;
  // The smallest case so far that is known to diverge.
  DerivedCase derived_;
  std::string tap_;
  DivergenceKind kind_;
  // The names of the steps that lost the divergence.
  std::set<std::string> failed_steps_;
  // Caches may_diverge(), by case text.
  std::map<std::string, bool> may_diverge_;
};

}  // namespace

ShrinkResult shrink(Rerunner& rerunner, const DerivedCase& derived, const Verdict& verdict,
                    const std::string& name) {
  ShrinkResult result{.tap = verdict.first_divergence.value_or(Divergence()).tap};
  Shrinker shrinker(rerunner, derived, result.tap, verdict.divergence_kind);
  try {
    shrinker.shrink_fully();
  } catch (const StepAborted& error) {
    result.stopped = error.what();
  }
  const DerivedCase& smallest = shrinker.derived();
  const Json before = shrinkable_settings(rerunner.load(derived), derived);
  const Json after = shrinkable_settings(rerunner.load(smallest), smallest);
  for (const auto& entry : after.items()) {
    const Json old = before.value(entry.key(), Json());
    if (old != entry.value()) result.changes[entry.key()] = {{"from", old}, {"to", entry.value()}};
  }
  result.text = smallest.text(name);
  return result;
}

}  // namespace lockstep::explain
