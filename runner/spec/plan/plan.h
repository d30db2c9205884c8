#pragma once

// The plan: the combinations that a command checks, and the runs that they need.

#include <optional>
#include <string>
#include <vector>

#include <array>
#include <string_view>
#include "cases/case.h"

namespace lockstep {

enum class Role : uint8_t { reference, oracle, variant, jitter };

inline std::string_view name_of(Role role) {
  constexpr std::array<std::string_view, 4> kNames{"reference", "oracle", "variant", "jitter"};
  return kNames.at(static_cast<size_t>(role));
}

// With `backward`: the batch on which the reference computes its gradients. Each has a reference of its own.
struct BackwardBatch {
  int64_t size = 1;
  // Into how many forwards the variant's ranks divide it. Without a step that decides what a loss is the mean
  // of, so the reference divides it alike.
  int shards = 1;
};

// One execution: all of a case's samples through one model on one layout. A float32 twin is an ordinary
// variant.
struct Run {
  // A variant has its combination's id. Other ids look like "case/reference,seed=0,dtype=float32".
  std::string id;
  Role role = Role::variant;
  size_t case_index = 0;
  // An oracle has its reference's cell. There, the dtype is the one that weights and inputs are rounded to.
  Cell cell;
  // For a variant: indices into Plan::runs. Only the `calibrated` rule has an oracle. A jitter run has
  // these two as well, because it first checks whether the oracle makes it unnecessary. A script's oracle has
  // a reference, which tells it how to name its taps.
  std::optional<size_t> reference;
  std::optional<size_t> oracle;
  // True if the run is the same computation as its reference and `check.repeatable` is on. The two must then
  // be bitwise equal.
  bool repeats_reference = false;
  // The activation file, relative to the run folder. Its name depends only on the id.
  std::string file;
  // For a variant under `calibrated`: the run that measures noise wherever the oracle cannot. It writes no
  // file if there is no such tap.
  std::optional<size_t> jitter;
  // Set for every run of a case with `backward`. Its oracles then have a `reference` too, which tells them
  // where the outputs are padded.
  std::optional<BackwardBatch> backward;
  // For the runs of a Combination::one_rank: an index into Plan::one_rank_cases.
  std::optional<size_t> one_rank_case;

  // The runs that must end before this one starts.
  std::vector<size_t> dependencies() const;
};

struct Combination {
  std::string id;
  size_t case_index = 0;
  Cell cell;
  // Indices into Plan::runs. A skipped combination has neither.
  std::optional<size_t> run;
  std::optional<size_t> twin;
  std::string skip_reason;

  struct Runs {
    size_t run = 0;
    std::optional<size_t> twin;
  };
  // For an approximate patch under a layout: the runs that compare it with the same patch on one rank.
  std::optional<Runs> one_rank;
};

struct Plan {
  std::vector<Case> cases;
  // Each run appears once, after its reference and oracle.
  std::vector<Run> runs;
  std::vector<Combination> combinations;
  // See one_rank_case().
  std::vector<Case> one_rank_cases;

  const Case& case_of(const Run& run) const {
    return run.one_rank_case ? one_rank_cases[*run.one_rank_case] : cases[run.case_index];
  }
};

struct Selection {
  struct Shard {
    int index = 0;
    int count = 1;
  };

  // Globs of ids; a combination must match one. Empty selects all.
  std::vector<std::string> only;
  // A case must have one of these. Empty selects all.
  std::vector<std::string> tags;
  std::optional<Shard> shard;
  // Combinations that need more ranks than this are skipped.
  std::optional<int> skip_wider_than;
};

// Expands cases into combinations and runs, without side effects. Throws InputError if a glob in `only` or a
// tag matches nothing; an empty shard is allowed. Plan::cases keeps every case, selected or not.
Plan make_plan(std::vector<Case> cases, const Selection& selection = {});

// How many of the case's samples a cell runs. Every rank must take part in a training step, so a last batch
// that is too small for that is dropped.
int64_t samples_run(const Case& test_case, const Cell& cell);

// Appends a jitter run for each reference that a `calibrated` variant has. Only a plan that is executed needs
// them, and most of them end at once.
Plan with_jitter_runs(Plan plan);

}  // namespace lockstep
