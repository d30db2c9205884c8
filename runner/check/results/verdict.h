#pragma once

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

// What a divergence points to. `logic`: it shows in float32. `precision`: only in half precision.
enum class DivergenceKind : uint8_t { unknown, logic, precision, nondeterminism };

std::string_view name_of(DivergenceKind kind);
std::optional<DivergenceKind> parse_divergence_kind(std::string_view name);

struct Verdict {
  Status status = Status::not_run;
  // One sentence; empty for a plain pass.
  std::string reason;
  // Whether the combination's run finished, so that the four fields below mean something.
  bool measured = false;
  int64_t compared = 0;
  std::vector<std::string> unaligned;
  std::vector<std::string> missing;
  std::vector<std::string> inconclusive;
  std::optional<Divergence> first_divergence;
  // name_of(divergence_kind), for display, or "" without a divergence.
  std::string kind;
  // Whether first_divergence is the float32 twin's.
  bool from_twin = false;
  DivergenceKind divergence_kind = DivergenceKind::unknown;

  void set_kind(DivergenceKind value) {
    divergence_kind = value;
    kind = name_of(value);
  }
};

// One combination's verdict, a pure function. `outcomes` has an entry for each of Plan::runs.
Verdict judge(const Plan& plan, const Combination& combination, const std::vector<Outcome>& outcomes);

// Every combination's verdict, with the one rule that spans them: a glob that matched in no cell.
std::vector<Verdict> judge_all(const Plan& plan, const std::vector<Outcome>& outcomes);

// 0, 1 or 3. Combinations that were all skipped compared nothing, which is 3; none at all is 0.
int exit_code(const std::vector<Status>& statuses);

}  // namespace lockstep
