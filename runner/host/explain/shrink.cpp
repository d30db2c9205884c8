#include "explain/shrink.h"

#include <map>
#include <set>
#include <span>

#include "explain/shrink_steps.h"

namespace lockstep::explain {
namespace {

// Per launch. The largest reductions come first: they run fastest, and if one works the rest are not needed.
constexpr size_t kTrialsPerGroup = 3;

class Shrinker {
 public:
  Shrinker(Rerunner& rerunner, DerivedCase derived, std::string tap, DivergenceKind kind,
           std::vector<Control> controls)
      : rerunner_(rerunner),
        derived_(std::move(derived)),
        original_(derived_.cell()),
        tap_(std::move(tap)),
        kind_(kind),
        controls_(std::move(controls)) {}

  const DerivedCase& derived() const { return derived_; }
  const std::vector<Control>& controls() const { return controls_; }
  int rejected_by_controls() const { return rejected_by_controls_; }

  void shrink_fully() {
    drop_failing_controls();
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

  // Returns the case, followed by the same case with each control's cell. Throws InputError if it is invalid.
  std::vector<DerivedCase> with_controls(const DerivedCase& derived) {
    const int64_t samples = rerunner_.load(derived).samples;
    std::vector<DerivedCase> cases{derived};
    for (const Control& control : controls_)
      cases.emplace_back(derived).set_cell(shrunk_control(control.cell, original_, derived.cell(), samples));
    return cases;
  }

  // A control that no longer passes at full size, as a patch may in the float32 twin, would reject every
  // step.
  void drop_failing_controls() {
    std::vector<DerivedCase> cases = with_controls(derived_);
    cases.erase(cases.begin());
    const std::vector<Verdict> verdicts = rerunner_.judge(cases);
    for (auto i = std::ssize(verdicts) - 1; i >= 0; --i) {
      if (verdicts[i].status != Status::pass) controls_.erase(controls_.begin() + i);
    }
  }

  // Returns false if the case or a control is invalid or would be skipped, or if it is known to lose the bug.
  bool may_diverge(const DerivedCase& derived) {
    const auto [entry, is_new] = may_diverge_.try_emplace(key_of(derived), false);
    if (!is_new) return entry->second;
    try {
      entry->second = std::ranges::all_of(with_controls(derived), [&](const DerivedCase& each) {
        return make_plan({rerunner_.load(each)}).combinations.front().run.has_value();
      });
    } catch (const InputError&) {
      return false;
    }
    return entry->second;
  }

  // The controls share the launch of their candidates, because starting ranks costs more than these cases do.
  std::vector<bool> keep_the_bug(const std::vector<DerivedCase>& candidates) {
    std::vector<DerivedCase> cases;
    for (const DerivedCase& each : candidates)
      std::ranges::move(with_controls(each), std::back_inserter(cases));
    const std::vector<Verdict> verdicts = rerunner_.judge(cases);
    std::vector<bool> kept(candidates.size());
    for (size_t i = 0; i < candidates.size(); ++i) {
      const auto own = std::span(verdicts).subspan(i * (1 + controls_.size()), 1 + controls_.size());
      const std::optional<Divergence>& first = own.front().first_divergence;
      const bool diverges = first && first->tap == tap_ && own.front().divergence_kind == kind_;
      const bool controls_pass = std::ranges::all_of(
          own.subspan(1), [](const Verdict& each) { return each.status == Status::pass; });
      if (diverges && !controls_pass) ++rejected_by_controls_;
      may_diverge_[key_of(candidates[i])] = kept[i] = diverges && controls_pass;
    }
    return kept;
  }

  Progress try_groups(const std::vector<ShrinkGroup>& groups) {
    std::vector<DerivedCase> candidates;
    const std::vector<Trial> trials = choose_trials(groups, candidates);
    if (trials.empty()) return Progress::none;
    const std::vector<bool> kept = keep_the_bug(candidates);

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
    const std::vector<bool> kept_combined = keep_the_bug(combined);
    for (size_t i = 0; i < combined.size(); ++i) {
      if (kept_combined[i]) derived_ = combined[i];
    }
    return Progress::shrunk;
  }

  Rerunner& rerunner_;
  // The smallest case so far that is known to diverge.
  DerivedCase derived_;
  // Its cell before any step.
  Cell original_;
  std::string tap_;
  DivergenceKind kind_;
  std::vector<Control> controls_;
  int rejected_by_controls_ = 0;
  // The names of the steps that lost the divergence.
  std::set<std::string> failed_steps_;
  // Caches may_diverge(), by case text.
  std::map<std::string, bool> may_diverge_;
};

}  // namespace

ShrinkResult shrink(Rerunner& rerunner, const DerivedCase& derived, const Verdict& verdict,
                    const std::vector<Control>& controls, const std::string& name) {
  ShrinkResult result{.tap = verdict.first_divergence.value_or(Divergence()).tap};
  Shrinker shrinker(rerunner, derived, result.tap, verdict.divergence_kind, controls);
  try {
    shrinker.shrink_fully();
  } catch (const StepAborted& error) {
    result.stopped = error.what();
  }
  for (const Control& control : shrinker.controls()) result.controls.push_back(control.id);
  result.rejected_by_controls = shrinker.rejected_by_controls();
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
