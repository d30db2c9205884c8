#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

enum class Role : uint8_t { reference, oracle, variant };

// All of a case's samples through one model on one layout. A float32 twin is a variant like any other.
struct Run {
  // A variant has its combination's id; the others read "case/reference,seed=0,dtype=float32".
  std::string id;
  Role role = Role::variant;
  size_t case_index = 0;
  // An oracle has its reference's cell: the dtype is what weights and inputs are rounded to.
  Cell cell;
  // Indices into Plan::runs, for a variant. The oracle is there only under `calibrated`.
  std::optional<size_t> reference;
  std::optional<size_t> oracle;
  // The very same computation as the reference, under `check.repeatable`: judged bit for bit.
  bool repeats_reference = false;
  // The activation file, relative to the run folder. It depends on the id alone.
  std::string file;
};

struct Combination {
  std::string id;
  size_t case_index = 0;
  Cell cell;
  // Indices into Plan::runs. A skipped combination has neither.
  std::optional<size_t> run;
  std::optional<size_t> twin;
  std::string skip_reason;
};

struct Plan {
  std::vector<Case> cases;
  // Without duplicates, and each after the runs that it is compared with.
  std::vector<Run> runs;
  std::vector<Combination> combinations;

  const Case& case_of(const Run& run) const { return cases[run.case_index]; }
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

// A pure function. Throws InputError if a glob of `only` or a tag matches nothing; a shard may be empty.
// Plan::cases keeps every case, selected or not.
Plan make_plan(std::vector<Case> cases, const Selection& selection = {});

}  // namespace lockstep
