#pragma once

// Turns the outcomes of a combination's runs into its status. All pure functions.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compare/outcome.h"
#include "plan/plan.h"

namespace lockstep {

enum class Status : uint8_t { pass, xfail, skipped, diverged, xpass, error, crashed, timeout, not_run };

std::string_view name_of(Status status);
std::optional<Status> parse_status(std::string_view name);

// The likely cause of a divergence. `logic` shows in float32 too, `precision` vanishes in a wider dtype, and
// `state` in a fresh process. `budget` is for an approximate patch that loses too much.
enum class DivergenceKind : uint8_t { unknown, logic, precision, nondeterminism, state, budget };

std::string_view name_of(DivergenceKind kind);
std::optional<DivergenceKind> parse_divergence_kind(std::string_view name);

struct Verdict {
  Status status = Status::not_run;
  // One sentence; empty for a plain pass.
  std::string reason;
  // True if the combination's run finished. The next four fields are valid only then.
  bool measured = false;
  int64_t compared = 0;
  std::vector<std::string> unaligned;
  std::vector<std::string> missing;
  std::vector<std::string> inconclusive;
  std::optional<Divergence> first_divergence;
  // name_of(divergence_kind), for display, or "" without a divergence.
  std::string kind;
  // True if first_divergence comes from the float32 twin.
  bool from_twin = false;
  DivergenceKind divergence_kind = DivergenceKind::unknown;
  // Absent unless the combination's run finished, and in a run.json of 0.1.0.
  std::optional<Basis> basis;
  // Which weights differ from the reference's, or "". `reason` starts with it, unless `expect` gave that.
  std::string weights;
  // True if the verdict comes from Combination::one_rank.
  bool against_one_rank = false;

  void set_kind(DivergenceKind value) {
    divergence_kind = value;
    kind = name_of(value);
  }
};

// Judges one combination. `outcomes` is indexed like Plan::runs.
Verdict judge(const Plan& plan, const Combination& combination, const std::vector<Outcome>& outcomes);

// Judges every combination. It also reports an error for a glob that matches no tap in any of them.
std::vector<Verdict> judge_all(const Plan& plan, const std::vector<Outcome>& outcomes);

// Returns 3 if something was not tested or everything was skipped, else 1 for a divergence or an xpass, else
// 0. An empty list gives 0.
int exit_code(const std::vector<Status>& statuses);

}  // namespace lockstep
