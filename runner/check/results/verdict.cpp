#include "results/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include <cmath>
#include "cases/built_in_patches.h"
#include "cases/patch_precision.h"
#include "cases/skip_rules.h"
#include "cases/tap_name.h"
#include "results/stress_verdict.h"

namespace lockstep {
namespace {

using End = Outcome::End;

// In the order of their enums.
constexpr std::array<std::string_view, 6> kDivergenceKinds{"unknown",        "logic", "precision",
                                                           "nondeterminism", "state", "budget"};
constexpr std::array<std::string_view, 9> kStatuses{"pass",  "xfail",   "skipped", "diverged", "xpass",
                                                    "error", "crashed", "timeout", "not_run"};

Status status_of(End end) {
  if (end == End::crashed) return Status::crashed;
  if (end == End::timeout) return Status::timeout;
  return end == End::not_run ? Status::not_run : Status::error;
}

bool has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

const Check& check_of(const Plan& plan, const Combination& combination) {
  return plan.cases[combination.case_index].patches.at(combination.cell.patch).check;
}

// Returns why too few taps were compared for a pass, or "".
std::string why_too_few(const Outcome& outcome, const Check& check) {
  int64_t total = outcome.compared;
  for (const auto& [taps, state] :
       {std::pair{&outcome.unaligned, "unaligned"}, std::pair{&outcome.missing, "missing on one side"},
        std::pair{&outcome.inconclusive, "inconclusive"}}) {
    const auto output = std::ranges::find_if(*taps, is_output);
    if (output != taps->end()) return fmt::format("'{}' was not compared: it is {}", *output, state);
    total += std::ssize(*taps);
  }
  if (outcome.compared == 0 ||
      static_cast<double>(outcome.compared) < check.min_compared * static_cast<double>(total)) {
    return fmt::format("only {} of {} taps were compared, and check.min_compared is {:g}", outcome.compared,
                       total, check.min_compared);
  }
  return "";
}

// Returns why the twin cannot rule out a logic error, or "".
std::string twin_caveat(const Outcome& twin, const Check& check) {
  if (twin.end != End::finished) {
    return "its float32 twin did not finish" + (twin.reason.empty() ? "" : ": " + twin.reason);
  }
  // The twin's `untested` is ignored, because a patch may have an effect only in half precision.
  const std::string too_few = twin.divergence ? "" : why_too_few(twin, check);
  return too_few.empty() ? "" : "its float32 twin compared too little: " + too_few;
}

// True if the run or its reference rounds to half precision.
bool rounds_in_half(const Plan& plan, size_t run) {
  return is_half(precisions_of(plan.case_of(plan.runs[run]), plan.runs[run].cell).coarser());
}

// The kind that the run found out by itself.
std::optional<DivergenceKind> known_kind(const Divergence& divergence) {
  if (divergence.is_from_state) return DivergenceKind::state;
  return divergence.is_rounding ? std::optional(DivergenceKind::precision) : std::nullopt;
}

DivergenceKind kind_of(const Plan& plan, const Combination& combination, size_t run, bool twin_diverged,
                       bool twin_agreed) {
  if (plan.runs[run].repeats_reference) return DivergenceKind::nondeterminism;
  if (check_of(plan, combination).rule != Rule::calibrated) return DivergenceKind::unknown;
  if (!rounds_in_half(plan, run)) return DivergenceKind::logic;
  // A patch with a `precision` keeps it in the twin too.
  if (!combination.twin || rounds_in_half(plan, *combination.twin)) return DivergenceKind::unknown;
  if (twin_diverged) return DivergenceKind::logic;
  return twin_agreed ? DivergenceKind::precision : DivergenceKind::unknown;
}

std::string pass_caveat(const Plan& plan, const Combination& combination, size_t run,
                        const std::string& about_twin) {
  const bool stays_rounded = check_of(plan, combination).rule == Rule::calibrated &&
                             !plan.runs[run].repeats_reference &&
                             rounds_in_half(plan, combination.twin.value_or(run));
  return about_twin.empty() && stays_rounded ? "not checked in float32, because this patch always rounds"
                                             : about_twin;
}

// Later taps in half precision may not show a fault. So a tap that differs is a layout's doing only if it
// does so in the twin too.
std::optional<Divergence> own_divergence(const Outcome& own, const Outcome* twin) {
  if (own.divergence || twin == nullptr || twin->divergence) return own.divergence;
  for (const std::string& tap : own.excused) {
    if (!has(twin->excused, tap) && !has(twin->unaligned, tap))
      return Divergence{.tap = tap,
                        .detail = "it differs, although the taps after it agree within their noise"};
  }
  return std::nullopt;
}

void add_twin_divergence(const Divergence& twin, Verdict& verdict) {
  const std::optional<Divergence> own = verdict.first_divergence;
  // Rounding can hide a fault where it starts, so the twin's first divergence is preferred.
  verdict.from_twin = !own || own->tap != twin.tap;
  Divergence first = own && !verdict.from_twin ? *own : twin;
  // Either run may be the one that got worse.
  if (own) first.raise_largest_error(verdict.from_twin ? *own : twin);
  verdict.first_divergence = std::move(first);
}

std::string reason_for(const Divergence& first, const Verdict& verdict, const std::string& caveat,
                       bool may_keep_state) {
  std::string reason =
      fmt::format("{} diverges{}: {}{}", first.label(), verdict.from_twin ? " in float32" : "", first.detail,
                  caveat.empty() ? "" : "; " + caveat);
  if (may_keep_state)
    reason += "; if the model is meant to keep state between requests, set check.warm_up: false";
  return reason;
}

// Weights that differ come first, because they are the likely cause of whatever follows.
void add_weights(const Outcome& own, const Outcome* twin, Verdict& verdict) {
  verdict.weights = own.weights.empty() && twin != nullptr && twin->divergence ? twin->weights : own.weights;
  if (!verdict.weights.empty())
    verdict.reason = verdict.weights + (verdict.reason.empty() ? "" : "; " + verdict.reason);
}

Verdict judge_measurements(const Plan& plan, const Combination& combination, size_t run,
                           const std::vector<Outcome>& outcomes) {
  const Check& check = check_of(plan, combination);
  const Outcome* twin = combination.twin ? &outcomes.at(*combination.twin) : nullptr;
  const bool twin_finished = twin != nullptr && twin->end == End::finished;
  const Outcome& own = outcomes.at(run);
  Verdict verdict{Status::pass,
                  "",
                  true,
                  own.compared,
                  own.unaligned,
                  own.missing,
                  own.inconclusive,
                  own_divergence(own, twin)};

  verdict.basis = own.basis;
  if (const auto oracle = plan.runs[run].oracle; oracle && outcomes.at(*oracle).end != End::finished)
    verdict.basis->left_out.push_back("the oracle, which did not finish: " + outcomes[*oracle].reason);
  std::string caveat = twin == nullptr ? "" : twin_caveat(*twin, check);
  if (rounds_in_half(plan, run) && check.rule == Rule::calibrated && !check.float32_twin) {
    caveat = plan.cases[combination.case_index].model.is_script() ? "not checked in float32"
                                                                  : "check.float32_twin is off";
  }
  const bool twin_diverged = twin_finished && twin->divergence;
  if (twin_diverged) add_twin_divergence(*twin->divergence, verdict);
  if (const auto& first = verdict.first_divergence) {
    verdict.status = Status::diverged;
    verdict.set_kind(
        known_kind(twin_diverged ? *twin->divergence : *first)
            .value_or(kind_of(plan, combination, run, twin_diverged, twin_finished && caveat.empty())));
    verdict.reason =
        reason_for(*first, verdict, caveat, own.basis.warm_up && plan.runs[run].repeats_reference);
  } else if (std::string untested = own.untested.empty() ? why_too_few(own, check) : own.untested;
             !untested.empty()) {
    verdict.status = Status::error;
    verdict.reason = std::move(untested);
  } else {
    // A twin that raised an error may be unable to run in float32, so only then does the pass stand.
    if (twin != nullptr && !caveat.empty() && twin->end != End::error) verdict.status = status_of(twin->end);
    verdict.reason = pass_caveat(plan, combination, run, caveat);
  }
  add_weights(own, twin, verdict);
  return verdict;
}

// A fault of the layout comes first, because it may be why the budget is exceeded.
Verdict judge_approximation(const Plan& plan, const Combination& combination, const Outcome& own,
                            const std::vector<Outcome>& outcomes) {
  const std::optional<Divergence>& first = own.divergence;
  std::string about_layout;
  std::optional<Verdict> unchecked;
  if (combination.one_rank && !(first && first->is_from_state)) {
    Combination exact = combination;
    exact.twin = combination.one_rank->twin;
    const Outcome& outcome = outcomes.at(combination.one_rank->run);
    Verdict verdict = outcome.end == End::finished
                          ? judge_measurements(plan, exact, combination.one_rank->run, outcomes)
                          : Verdict{status_of(outcome.end), outcome.reason};
    about_layout = fmt::format("; {} taps agree with the same patch on one rank", verdict.compared);
    verdict.against_one_rank = true;
    verdict.reason = "against the same patch on one rank, " + verdict.reason;
    if (verdict.status == Status::diverged) return verdict;
    if (verdict.status != Status::pass) unchecked = std::move(verdict);
  }
  Verdict verdict{Status::pass, "", true, own.compared, own.unaligned, own.missing, own.inconclusive, first};
  verdict.basis = own.basis;
  const Check& check = check_of(plan, combination);
  if (first) {
    verdict.status = Status::diverged;
    verdict.set_kind(first->is_from_state ? DivergenceKind::state : DivergenceKind::budget);
    verdict.reason = reason_for(*first, verdict, "", false);
  } else if (const std::string why = own.untested.empty() ? why_too_few(own, check) : own.untested;
             !why.empty()) {
    verdict.status = Status::error;
    verdict.reason = why;
  } else {
    verdict.reason = "it is within its budget" + about_layout;
  }
  return verdict.status == Status::pass ? unchecked.value_or(verdict) : verdict;
}

void apply_expectations(const Case& test_case, const Cell& cell, Verdict& verdict) {
  if (verdict.status != Status::pass && verdict.status != Status::diverged) return;
  const Expectation* unmet = nullptr;
  for (const Expectation& expected : test_case.expect) {
    if (!expected.match.matches(cell)) continue;
    const auto& first = verdict.first_divergence;
    if (first && glob_matches_tap(expected.tap, first->tap, first->key)) {
      if (expected.max_error && !is_scaled_variation(test_case, cell.preset) &&
          first->largest_error.value_or(HUGE_VAL) > *expected.max_error) {
        verdict.reason += fmt::format(
            "; it was expected, but its relative error {} is over the max_error of {:g}",
            first->largest_error ? fmt::format("{:.3g}", *first->largest_error) : "cannot be measured and so",
            *expected.max_error);
        return;
      }
      verdict.status = Status::xfail;
      if (!expected.reason.empty()) verdict.reason = expected.reason;
      return;
    }
    unmet = &expected;
  }
  if (unmet == nullptr) return;
  if (verdict.first_divergence) {
    verdict.reason += fmt::format("; it was expected at '{}'", unmet->tap);
  } else if (!is_stress_variation(test_case, cell.preset)) {
    // A stress variation may not trigger the bug that the case's own inputs do.
    verdict.status = Status::xpass;
    verdict.reason =
        "it agrees, but was expected to diverge" + (unmet->reason.empty() ? "" : ": " + unmet->reason);
  }
}

}  // namespace

std::string_view name_of(Status status) { return kStatuses.at(static_cast<size_t>(status)); }

std::string_view name_of(DivergenceKind kind) { return kDivergenceKinds.at(static_cast<size_t>(kind)); }

std::optional<DivergenceKind> parse_divergence_kind(std::string_view name) {
  const auto* found = std::ranges::find(kDivergenceKinds, name);
  if (found == kDivergenceKinds.end()) return std::nullopt;
  return static_cast<DivergenceKind>(found - kDivergenceKinds.begin());
}

std::optional<Status> parse_status(std::string_view name) {
  const auto* found = std::ranges::find(kStatuses, name);
  return found == kStatuses.end() ? std::nullopt
                                  : std::optional(static_cast<Status>(found - kStatuses.begin()));
}

Verdict judge(const Plan& plan, const Combination& combination, const std::vector<Outcome>& outcomes) {
  if (!combination.run) return {Status::skipped, combination.skip_reason};
  const Outcome& outcome = outcomes.at(*combination.run);
  if (const auto verdict = judge_stressed_reference(plan, plan.runs[*combination.run], outcomes))
    return *verdict;
  if (outcome.end != End::finished) return {status_of(outcome.end), outcome.reason};
  Verdict verdict = outcome.approximation ? judge_approximation(plan, combination, outcome, outcomes)
                                          : judge_measurements(plan, combination, *combination.run, outcomes);
  verdict = judge_under_stress(plan, combination, outcomes, std::move(verdict));
  const Case& test_case = plan.cases[combination.case_index];
  apply_expectations(test_case, combination.cell, verdict);
  const std::string unseen = undetected_faults_note(test_case.patches.at(combination.cell.patch));
  if (verdict.status == Status::pass && !unseen.empty())
    verdict.reason = verdict.reason.empty() ? unseen : unseen + "; " + verdict.reason;
  return verdict;
}

std::vector<Verdict> judge_all(const Plan& plan, const std::vector<Outcome>& outcomes) {
  std::vector<std::set<std::string>> matched(plan.cases.size());
  for (size_t i = 0; i < plan.runs.size(); ++i) {
    const Run& run = plan.runs[i];
    if (run.role != Role::variant || outcomes.at(i).end != End::finished) continue;
    const Case& test_case = plan.case_of(run);
    const std::vector<std::string> tap_globs = tap_globs_of(test_case);
    for (const auto* globs : {&tap_globs, &test_case.patches.at(run.cell.patch).check.ignore}) {
      for (const std::string& glob : *globs) {
        if (!has(outcomes[i].unmatched_globs, glob)) matched[run.case_index].insert(glob);
      }
    }
  }

  std::vector<Verdict> verdicts;
  for (const Combination& combination : plan.combinations) {
    Verdict& verdict = verdicts.emplace_back(judge(plan, combination, outcomes));
    if (!combination.run || (verdict.status != Status::pass && verdict.status != Status::xfail)) continue;
    for (const std::string& glob : outcomes[*combination.run].unmatched_globs) {
      if (matched[combination.case_index].contains(glob)) continue;
      verdict.status = Status::error;
      verdict.reason = fmt::format("the glob '{}' matches no tap in any combination", glob);
    }
  }
  return verdicts;
}

int exit_code(const std::vector<Status>& statuses) {
  const auto any = [&](std::initializer_list<Status> wanted) {
    return std::ranges::find_first_of(statuses, wanted) != statuses.end();
  };
  if (any({Status::error, Status::crashed, Status::timeout, Status::not_run})) return 3;
  if (any({Status::diverged, Status::xpass})) return 1;
  return statuses.empty() || any({Status::pass, Status::xfail}) ? 0 : 3;
}

}  // namespace lockstep
