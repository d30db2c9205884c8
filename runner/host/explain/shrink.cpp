#include "explain/shrink.h"

#include <map>
#include <set>

#include "explain/shrink_steps.h"

namespace lockstep::explain {
namespace {

// Of each knob in one launch. The bold ones are cheap to run, and if one works the rest are not needed.
constexpr size_t kTriesPerKnob = 3;

class Shrinker {
 public:
  Shrinker(Rerunner& lab, DerivedCase draft, std::string tap, DivergenceKind kind)
      : lab_(lab), draft_(std::move(draft)), tap_(std::move(tap)), kind_(kind) {}

  const DerivedCase& draft() const { return draft_; }

  void shrink_fully() {
    // Depth goes first, as it makes every later run cheaper.
    try_knobs(depth_knobs(lab_.load(draft_), tap_));
    // What failed on a larger case may work on this one, so the last rounds try everything again.
    for (bool changed = true; changed;) {
      changed = false;
      failed_.clear();
      for (Progress step = Progress::tried; step != Progress::none;) {
        const Case loaded = lab_.load(draft_);
        std::vector<Knob> knobs = depth_knobs(loaded, tap_);
        std::ranges::move(size_knobs(loaded, draft_), std::back_inserter(knobs));
        step = try_knobs(knobs);
        changed = changed || step == Progress::shrunk;
      }
    }
  }

 private:
  enum class Progress : uint8_t { none, tried, shrunk };

  struct Try {
    size_t knob = 0;
    const Reduction* reduction = nullptr;
  };

  static std::string key_of(const DerivedCase& draft) { return draft.text("draft"); }

  // The reductions that are worth a run, and their drafts.
  std::vector<Try> choose(const std::vector<Knob>& knobs, std::vector<DerivedCase>& drafts) {
    std::vector<Try> tries;
    std::set<std::string> seen{key_of(draft_)};
    for (size_t knob = 0; knob < knobs.size(); ++knob) {
      const size_t before = tries.size();
      for (const Reduction& reduction : knobs[knob]) {
        if (tries.size() - before == kTriesPerKnob) break;
        DerivedCase smaller = draft_;
        reduction.apply(smaller);
        const bool is_new = seen.insert(key_of(smaller)).second;
        if (!is_new || failed_.contains(reduction.name) || !may_diverge(smaller)) continue;
        tries.push_back({knob, &reduction});
        drafts.push_back(std::move(smaller));
      }
    }
    return tries;
  }

  // What needs no launch to tell.
  bool may_diverge(const DerivedCase& draft) {
    const auto [entry, is_new] = hopeful_.try_emplace(key_of(draft), false);
    if (!is_new) return entry->second;
    try {
      entry->second = make_plan({lab_.load(draft)}).combinations.front().run.has_value();
    } catch (const InputError&) {
      return false;
    }
    return entry->second;
  }

  std::vector<bool> keep_the_divergence(const std::vector<DerivedCase>& drafts) {
    const std::vector<Verdict> verdicts = lab_.judge(drafts);
    std::vector<bool> kept(drafts.size());
    for (size_t i = 0; i < drafts.size(); ++i) {
      const std::optional<Divergence>& first = verdicts[i].first_divergence;
      hopeful_[key_of(drafts[i])] = kept[i] =
          first && first->tap == tap_ && verdicts[i].divergence_kind == kind_;
    }
    return kept;
  }

  Progress try_knobs(const std::vector<Knob>& knobs) {
    std::vector<DerivedCase> drafts;
    const std::vector<Try> tries = choose(knobs, drafts);
    if (tries.empty()) return Progress::none;
    const std::vector<bool> kept = keep_the_divergence(drafts);

    // The boldest that worked of the first knob, then that with the second's, and so on.
    std::vector<DerivedCase> together;
    std::set<size_t> turned;
    for (size_t i = 0; i < tries.size(); ++i) {
      if (!kept[i]) failed_.insert(tries[i].reduction->name);
      if (!kept[i] || !turned.insert(tries[i].knob).second) continue;
      DerivedCase next = together.empty() ? draft_ : together.back();
      tries[i].reduction->apply(next);
      if (may_diverge(next)) together.push_back(std::move(next));
    }
    if (together.empty()) return Progress::tried;
    draft_ = together.front();
    together.erase(together.begin());
    const std::vector<bool> kept_together = keep_the_divergence(together);
    for (size_t i = 0; i < together.size(); ++i) {
      if (kept_together[i]) draft_ = together[i];
    }
    return Progress::shrunk;
  }

  Rerunner& lab_;
  // The smallest so far that was seen to diverge.
  DerivedCase draft_;
  std::string tap_;
  DivergenceKind kind_;
  // The names of reductions that lost the divergence.
  std::set<std::string> failed_;
  // By their text: false for drafts that are known not to keep it.
  std::map<std::string, bool> hopeful_;
};

}  // namespace

Shrinking shrink(Rerunner& lab, const DerivedCase& draft, const Verdict& verdict, const std::string& name) {
  Shrinking result{.tap = verdict.first_divergence.value_or(Divergence()).tap};
  Shrinker shrinker(lab, draft, result.tap, verdict.divergence_kind);
  try {
    shrinker.shrink_fully();
  } catch (const Halted& error) {
    result.stopped = error.what();
  }
  const DerivedCase& smallest = shrinker.draft();
  const Json before = extents_of(lab.load(draft), draft);
  const Json after = extents_of(lab.load(smallest), smallest);
  for (const auto& entry : after.items()) {
    const Json old = before.value(entry.key(), Json());
    if (old != entry.value()) result.changes[entry.key()] = {{"from", old}, {"to", entry.value()}};
  }
  result.text = smallest.text(name);
  return result;
}

}  // namespace lockstep::explain
