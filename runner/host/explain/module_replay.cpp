#include "explain/module_replay.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "align/reference_calls.h"
#include "core/tap_key.h"
#include "explain/alignment_doubt.h"
#include "explain/block_name.h"

namespace lockstep::explain {
namespace {

constexpr int kMaxPasses = 4;

using TapSet = std::set<std::string>;

TapSet taps_in_state(const ComparedRun& run, TapState state) {
  TapSet taps;
  for (const TapRow& row : run.rows) {
    if (row.state == state) taps.insert(row.tap);
  }
  return taps;
}

// Returns the taps whose inferred placement differs between two runs.
TapSet changed_placements(const ShardMapTable& before, const ComparedRun& after) {
  TapSet taps;
  for (const TapRow& row : after.rows) {
    const ShardMap* old = before.find(row.tap, row.sample);
    const ShardMap* now = after.reader.shard_maps().find(row.tap, row.sample);
    if (old != nullptr && now != nullptr && *old != *now) taps.insert(row.tap);
  }
  return taps;
}

// A mismatch under an inferred placement is `unaligned` unless a later tap confirms it, which never happens
// in a replay. Misplaced rows pass likewise. This marks as diverged those that the normal run confirmed.
void restore_confirmed(const ComparedRun& normal, ComparedRun& replayed) {
  const TapSet unaligned = taps_in_state(normal, TapState::unaligned);
  TapSet misplaced;
  for (const TapRow& row : normal.rows) {
    if (is_only_misplaced(row)) misplaced.insert(row.tap);
  }
  for (TapRow& row : replayed.rows) {
    if (row.state == TapState::pass && misplaced.contains(row.tap)) row.state = TapState::diverged;
    const bool is_mismatch = row.state == TapState::unaligned && row.figures.elements > 0;
    if (is_mismatch && !unaligned.contains(row.tap)) row.state = TapState::diverged;
  }
}

bool is_same_fault(const FaultyModule& a, const FaultyModule& b) {
  return in_any_block(first_call_of(a.taps.front())) == in_any_block(first_call_of(b.taps.front())) &&
         a.caveat.empty() == b.caveat.empty() &&
         std::ranges::equal(a.patterns, b.patterns, {}, &Pattern::name, &Pattern::name);
}

class FaultFinder {
 public:
  FaultFinder(const ComparedRun& normal, const ComparedRun& replayed, TapSet unreplaced)
      : normal_(normal), replayed_(replayed), unreplaced_(std::move(unreplaced)) {}

  ReplayResult find() {
    const TapSet diverged_normally = taps_in_state(normal_, TapState::diverged);
    for (auto first = replayed_.rows.begin(); first != replayed_.rows.end();) {
      const auto end =
          std::find_if(first, replayed_.rows.end(), [&](const TapRow& row) { return row.tap != first->tap; });
      const std::span<const TapRow> rows(first, end);
      first = end;
      const std::string& tap = rows.front().tap;
      if (unreplaced_.contains(tap)) result_.unreplaced.push_back(tap);
      if (std::ranges::count(rows, TapState::diverged, &TapRow::state) > 0) {
        add_faulty_module(rows);
      } else if (std::ranges::count(rows, TapState::pass, &TapRow::state) > 0) {
        if (diverged_normally.contains(tap) && !is_probe(tap)) result_.inherited.push_back(tap);
        previous_inferred_.clear();
      }
    }
    return std::move(result_);
  }

 private:
  void add_faulty_module(std::span<const TapRow> rows) {
    const auto severity = [](const TapRow& row) {
      return std::pair(row.state == TapState::diverged, row.figures.relative_error);
    };
    const std::string& tap = rows.front().tap;
    FaultyModule faulty{{tap}, std::ranges::max(rows, {}, severity)};
    if (!first_unreplaced_.empty()) {
      faulty.caveat = fmt::format("{} was wrong and could not be replaced", first_unreplaced_);
    } else if (!previous_inferred_.empty()) {
      faulty.caveat =
          fmt::format("{} was replaced under a placement that is only inferred", previous_inferred_);
    }
    // An inherited error has the pattern of its source, which would put that cause in the wrong module.
    if (faulty.caveat.empty()) add_patterns(faulty);
    // Misplaced rows are replaced where they are, so they stay misplaced.
    const bool stays_wrong = unreplaced_.contains(tap) || is_only_misplaced(faulty.worst);
    if (stays_wrong && first_unreplaced_.empty()) first_unreplaced_ = tap;
    previous_inferred_ = faulty.worst.inferred.empty() ? "" : tap;

    const auto same = std::ranges::find_if(
        result_.faulty_modules, [&](const FaultyModule& other) { return is_same_fault(faulty, other); });
    if (same == result_.faulty_modules.end()) {
      result_.faulty_modules.push_back(std::move(faulty));
    } else {
      same->taps.push_back(tap);
    }
  }

  void add_patterns(FaultyModule& faulty) const {
    const std::string& tap = faulty.taps.front();
    // Both runs are correct up to the first faulty module. Prefer the normal run for it, because that run has
    // the model's own partial sums.
    const bool is_first = result_.faulty_modules.empty() && !normal_.diverged_samples(tap).empty();
    if (const std::optional<DivergedTap> diverged = load_diverged_tap(is_first ? normal_ : replayed_, tap)) {
      faulty.patterns = find_patterns(*diverged);
      faulty.alignment_doubt = alignment_doubt(*diverged);
    } else {
      faulty.alignment_doubt = "the variant has no tensor in the reference's shape";
    }
  }

  const ComparedRun& normal_;
  const ComparedRun& replayed_;
  TapSet unreplaced_;
  ReplayResult result_;
  // The first faulty tap whose error stayed in the forward.
  std::string first_unreplaced_;
  // The previous tap, if it is faulty and its placement is only inferred.
  std::string previous_inferred_;
};

}  // namespace

Interventions probes_for(const Case& test_case, const std::string& tap) {
  // A separate reference model may have different internals.
  if (test_case.reference.model || test_case.model.is_script()) return {};
  if (!test_case.model.python) return {{"*"}};
  if (is_output(tap) || !is_forward(tap)) return {};
  return {{TapKey{in_any_block(module_of(tap))}.with_probe("in").name()}};
}

ReplayResult replay_modules(Rerunner& rerunner, const DerivedCase& derived, const Interventions& probes,
                            const ComparedRun& normal) {
  Interventions::Replay replay{normal.reader.shard_maps(), taps_in_state(normal, TapState::unaligned)};
  // A placement inferred from wrong values may be wrong, so repeat until the placements stop changing.
  for (int pass = 1;; ++pass) {
    const RerunFiles rerun = rerunner.rerun(derived, probes, replay);
    ComparedRun replayed(rerun.files, normal.test_case, normal.cell, normal.twin_agreed);
    const TapSet changed = changed_placements(replay.shard_maps, replayed);
    if (!changed.empty() && pass < kMaxPasses) {
      replay.shard_maps = replayed.reader.shard_maps();
      continue;
    }
    TapSet unreplaced = unreplaced_taps(rerun.folder->path(), normal.cell.layout.ranks());
    unreplaced.insert(changed.begin(), changed.end());
    restore_confirmed(normal, replayed);
    ReplayResult result = FaultFinder(normal, replayed, std::move(unreplaced)).find();
    result.passes = pass;
    return result;
  }
}

}  // namespace lockstep::explain
