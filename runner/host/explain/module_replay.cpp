#include "explain/module_replay.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "cases/tap_name.h"
#include "core/tap_key.h"
#include "explain/range_text.h"

namespace lockstep::explain {
namespace {

constexpr int kMostPasses = 4;

using TapSet = std::set<std::string>;

TapSet taps_in_state(const Examined& run, TapState state) {
  TapSet taps;
  for (const TapRow& row : run.rows) {
    if (row.state == state) taps.insert(row.tap);
  }
  return taps;
}

// The taps whose placement one run inferred otherwise than the other.
TapSet placed_otherwise(const HoldingTable& before, const Examined& after) {
  TapSet taps;
  for (const TapRow& row : after.rows) {
    const Holding* old = before.find(row.tap, row.sample);
    const Holding* now = after.reader.holdings().find(row.tap, row.sample);
    if (old != nullptr && now != nullptr && *old != *now) taps.insert(row.tap);
  }
  return taps;
}

// A run calls a mismatch under an inferred placement `unaligned` unless a later tap confirms it. In a replay
// none can, so those count that the plain run did confirm.
void restore_confirmed(const Examined& plain, Examined& replayed) {
  const TapSet unaligned = taps_in_state(plain, TapState::unaligned);
  for (TapRow& row : replayed.rows) {
    const bool is_mismatch = row.state == TapState::unaligned && row.figures.elements > 0;
    if (is_mismatch && !unaligned.contains(row.tap)) row.state = TapState::diverged;
  }
}

bool look_alike(const ErrorSource& a, const ErrorSource& b) {
  return in_any_block(a.taps.front()) == in_any_block(b.taps.front()) && a.doubt.empty() == b.doubt.empty() &&
         std::ranges::equal(a.patterns, b.patterns, {}, &Pattern::name, &Pattern::name);
}

class SourceFinder {
 public:
  SourceFinder(const Examined& plain, const Examined& replayed, TapSet unreplaced)
      : plain_(plain), replayed_(replayed), unreplaced_(std::move(unreplaced)) {}

  Replayed find() {
    const TapSet diverged_plainly = taps_in_state(plain_, TapState::diverged);
    for (auto first = replayed_.rows.begin(); first != replayed_.rows.end();) {
      const auto end =
          std::find_if(first, replayed_.rows.end(), [&](const TapRow& row) { return row.tap != first->tap; });
      const std::span<const TapRow> rows(first, end);
      first = end;
      const std::string& tap = rows.front().tap;
      if (unreplaced_.contains(tap)) result_.unreplaced.push_back(tap);
      if (std::ranges::count(rows, TapState::diverged, &TapRow::state) > 0) {
        add_source(rows);
      } else if (std::ranges::count(rows, TapState::pass, &TapRow::state) > 0) {
        if (diverged_plainly.contains(tap) && !is_probe(tap)) result_.inheritors.push_back(tap);
        just_guessed_.clear();
      }
    }
    return std::move(result_);
  }

 private:
  void add_source(std::span<const TapRow> rows) {
    const auto badness = [](const TapRow& row) {
      return std::pair(row.state == TapState::diverged, row.figures.relative_error);
    };
    const std::string& tap = rows.front().tap;
    ErrorSource source{{tap}, std::ranges::max(rows, {}, badness)};
    // Up to the first source both runs are right, and the plain one has its partial sums as the model made
    // them.
    const bool is_first = result_.sources.empty() && !diverged_samples(plain_, tap).empty();
    const Examined& run = is_first ? plain_ : replayed_;
    if (const std::optional<DivergedTap> scene = scene_of(run, tap, diverged_samples(run, tap)))
      source.patterns = patterns_in(*scene);
    if (!left_wrong_.empty()) {
      source.doubt = fmt::format("{} was wrong and could not be replaced", left_wrong_);
    } else if (!just_guessed_.empty()) {
      source.doubt = fmt::format("it follows {}, which was replaced under a placement that is only inferred",
                                 just_guessed_);
    }
    if (unreplaced_.contains(tap) && left_wrong_.empty()) left_wrong_ = tap;
    just_guessed_ = source.worst.inferred.empty() ? "" : tap;

    const auto like = std::ranges::find_if(
        result_.sources, [&](const ErrorSource& other) { return look_alike(source, other); });
    if (like == result_.sources.end()) {
      result_.sources.push_back(std::move(source));
    } else {
      like->taps.push_back(tap);
    }
  }

  const Examined& plain_;
  const Examined& replayed_;
  TapSet unreplaced_;
  Replayed result_;
  // The first source whose error the forward went on with.
  std::string left_wrong_;
  // The tap before this one, if it is a source whose placement no agreement confirms.
  std::string just_guessed_;
};

}  // namespace

Interventions probes_for(const Case& test_case, const std::string& tap) {
  // Another implementation need not look the same inside.
  if (test_case.reference.model) return {};
  if (!test_case.model.python) return {{"*"}};
  if (is_output(tap)) return {};
  const TapKey modules{in_any_block(module_of(tap))};
  return {{modules.with_probe("in").name()}, {modules.with_probe("*").name()}};
}

std::vector<int64_t> diverged_samples(const Examined& run, const std::string& tap) {
  std::vector<int64_t> samples;
  for (const TapRow& row : run.rows) {
    if (row.tap == tap && row.state == TapState::diverged) samples.push_back(row.sample);
  }
  return samples;
}

Replayed replay_modules(Rerunner& lab, const DerivedCase& draft, const Interventions& probes,
                        const Examined& plain) {
  Interventions::Replay guide{plain.reader.holdings(), taps_in_state(plain, TapState::unaligned)};
  // A placement that was inferred from wrong values may be wrong, and shows as right only on right inputs.
  for (int pass = 1;; ++pass) {
    const Rerun rerun = lab.rerun(draft, probes, guide);
    const std::optional<ComparedFiles> files = compared_files(rerun.folder->path(), rerun.record, false);
    if (!files) throw Halted("the replay left no activation files");
    Examined replayed(*files, plain.test_case, plain.cell, plain.twin_agreed);
    const TapSet unsettled = placed_otherwise(guide.holdings, replayed);
    if (!unsettled.empty() && pass < kMostPasses) {
      guide.holdings = replayed.reader.holdings();
      continue;
    }
    TapSet unreplaced = unreplaced_taps(rerun.folder->path(), plain.cell.layout.ranks());
    unreplaced.insert(unsettled.begin(), unsettled.end());
    restore_confirmed(plain, replayed);
    Replayed result = SourceFinder(plain, replayed, std::move(unreplaced)).find();
    result.passes = pass;
    return result;
  }
}

}  // namespace lockstep::explain
