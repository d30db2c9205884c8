#include "explain/explanation.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/load.h"
#include "cases/patch_precision.h"
#include "cases/reference_case.h"
#include "explain/alignment_doubt.h"

namespace lockstep::explain {
namespace {

// This and the next give the case and the cell of the run that had the verdict.
Case judged_case(const Case& test_case, const CombinationRecord& combination) {
  return combination.verdict.against_one_rank ? one_rank_case(test_case, combination.cell.patch)
                                              : with_derived_patches(test_case);
}

Cell judged_cell(const CombinationRecord& combination) {
  return combination.verdict.against_one_rank ? one_rank_check_cell(combination.cell) : combination.cell;
}

Cell cell_to_explain(const Case& test_case, const Explanation& explanation) {
  Cell cell = judged_cell(explanation.combination);
  if (!explanation.uses_twin) return cell;
  cell.dtype = DType::float32;
  cell.patch = twin_patch(test_case, cell.patch);
  return cell;
}

// Derives a case whose only combination is the one to explain.
DerivedCase case_to_explain(const Case& test_case, const Explanation& explanation) {
  Cell cell = judged_cell(explanation.combination);
  if (explanation.uses_twin) cell.dtype = DType::float32;
  DerivedCase derived(test_case, cell);
  if (explanation.combination.verdict.against_one_rank)
    derived.set({"reference"}, Json{{"patch", cell.patch}});
  const Node* patches = explanation.uses_twin ? derived.find({"patches"}) : nullptr;
  for (size_t i = 0; patches != nullptr && i < patches->children.size(); ++i)
    derived.erase({"patches", patches->children[i].key, "autocast"});
  return derived;
}

// Chooses among the passes that the derived case can run, and that it judges as the run did.
std::vector<Control> controls_for(const ExplainRequest& request, bool uses_twin) {
  const CombinationRecord& diverged = request.combination;
  const bool against_one_rank = diverged.verdict.against_one_rank;
  const auto derived_cell = [&](Cell cell) {
    if (uses_twin) cell.dtype = DType::float32;
    return against_one_rank ? one_rank_check_cell(cell) : cell;
  };
  std::vector<Control> passed;
  for (const CombinationRecord& each : request.run_combinations) {
    const bool has_same_reference =
        against_one_rank ? each.cell.patch == diverged.cell.patch : !each.approximation;
    if (each.case_name == diverged.case_name && each.verdict.status == Status::pass && has_same_reference)
      passed.push_back({each.id, derived_cell(each.cell)});
  }
  return choose_controls(derived_cell(diverged.cell), std::move(passed));
}

class Explainer {
 public:
  Explainer(const ExplainRequest& request, Rerunner& rerunner, Explanation& result)
      : request_(request),
        rerunner_(rerunner),
        result_(result),
        case_(judged_case(load_case(request.case_file), request.combination)),
        cell_(cell_to_explain(case_, result)),
        derived_(case_to_explain(case_, result)) {}

  void run() {
    if (const std::string why = why_no_bisection(case_, cell_); wants("bisect") && !why.empty())
      result_.not_applicable["bisect"] = why;
    if (const std::string why = why_no_lines(case_, cell_); wants("lines") && !why.empty())
      result_.not_applicable["lines"] = why;
    if (verdict().first_divergence->is_in_warm_up) {
      result_.failed["rerun"] =
          "only the warm-up request diverges, and its taps are not kept. Run the case with "
          "--set check.warm_up=false, and explain that run";
      return;
    }
    const bool has_steps = std::ranges::any_of(kSteps, [&](const char* step) { return wants(step); });
    // A rerun replaces these results. They remain if it is disabled or fails.
    const bool was_stored = describe_stored_run();
    if (request_.stored_only) {
      if (!was_stored)
        result_.failed["rerun"] = "the run kept too few tensors, so run explain without --stored";
      return;
    }
    if (!has_steps) return;
    try {
      request_.on_step("Running the combination again");
      // If a probe's rows are misplaced, its module is aligned in the same order, and no longer diverges.
      const Interventions probes = probes_for(case_, result_.tap);
      if (!explain_rerun(probes) && (probes.probes.empty() || !explain_rerun({}))) {
        throw StepAborted(
            fmt::format("the rerun does not diverge at {}: the code, the weights or the device have "
                        "changed, or the result is not repeatable",
                        result_.tap));
      }
    } catch (const StepAborted& error) {
      result_.failed["rerun"] = error.what();
      return;
    } catch (const InputError& error) {
      // The case's files, its device or enough disk space are not available on this machine.
      result_.failed["rerun"] = error.diagnostics().front().message;
      return;
    }
    run_step("bisect", "Searching for the linears to run dense",
             [&] { result_.bisection = bisect(rerunner_, derived_); });
    run_step("shrink", "Searching for a smaller case", [&] {
      result_.shrunk = shrink(rerunner_, derived_, verdict(), controls_for(request_, result_.uses_twin),
                              request_.combination.case_name.substr(0, 100) + "-shrunk");
      if (!result_.shrunk->stopped.empty()) throw StepAborted(result_.shrunk->stopped);
    });
  }

 private:
  const Verdict& verdict() const { return request_.combination.verdict; }
  bool wants(const std::string& step) const {
    return request_.steps.contains(step) && !result_.not_applicable.contains(step);
  }

  void run_step(const std::string& step, const std::string& notice, const std::function<void()>& work) {
    if (!wants(step)) return;
    try {
      request_.on_step(notice);
      work();
    } catch (const StepAborted& error) {
      result_.failed[step] = error.what();
    }
  }

  // Runs `where` and `pattern` on the stored tensors. Returns false if some that they need were not stored.
  bool describe_stored_run() {
    const std::optional<ComparedFiles> files =
        find_compared_files(request_.run_folder, request_.combination, result_.uses_twin);
    if (!files) return false;
    try {
      const ComparedRun stored(*files, case_, cell_, verdict().divergence_kind == DivergenceKind::precision);
      const std::optional<DivergedTap> diverged = load_diverged_tap(stored, result_.tap);
      if (!diverged || stored.reader.shard_maps().empty() ||
          (request_.combination.oracle && diverged->front().oracle.empty() && !diverged->is_by_jitter))
        return false;
      describe(*diverged);
      return true;
    } catch (const std::runtime_error& error) {
      throw InputError({}, error.what());
    }
  }

  void describe(const DivergedTap& diverged) {
    result_.shape = diverged.front().shape;
    if (wants("where")) result_.where = locate_errors(diverged);
    if (!wants("pattern")) return;
    if (const std::string doubt = alignment_doubt(diverged); doubt.empty()) {
      result_.patterns = find_patterns(diverged);
    } else {
      result_.not_applicable["pattern"] = doubt;
    }
  }

  // Returns false if the rerun does not diverge at the run's tap.
  bool explain_rerun(const Interventions& probes) {
    DerivedCase tapped = derived_;
    // With a list of globs, the error could start in a module that is not tapped.
    if (request_.all_taps || case_.taps.kind == TapSelection::Kind::globs) tapped.erase({"taps"});
    const RerunFiles rerun = rerunner_.rerun(tapped, probes);
    const ComparedRun normal(rerun.files, case_, cell_,
                             verdict().divergence_kind == DivergenceKind::precision);
    if (normal.diverged_samples(result_.tap).empty()) return false;

    const TapRow& first = *std::ranges::find(normal.rows, TapState::diverged, &TapRow::state);
    result_.tap = first.tap;
    result_.where.reset();
    result_.patterns.reset();
    result_.not_applicable.erase("pattern");
    if (const std::optional<DivergedTap> diverged = load_diverged_tap(normal, first.tap)) {
      describe(*diverged);
    } else {
      // The note of a tap that was compared is about its error, and not about its shape.
      const std::string cause = first.figures.elements == 0 ? " (" + first.note + ")" : "";
      for (const char* step : {"where", "pattern"}) {
        if (wants(step))
          result_.not_applicable[step] = "the variant has no tensor in the reference's shape" + cause;
      }
    }
    run_step("lines", "Tracing the operators", [&] {
      LinesResult found = find_lines(rerunner_, tapped, normal, controls_for(request_, result_.uses_twin));
      if (found.problem.empty()) {
        result_.lines = std::move(found);
      } else {
        result_.not_applicable["lines"] = found.problem;
      }
    });
    run_step("replay", "Replaying each module on the reference's inputs",
             [&] { result_.replay = replay_modules(rerunner_, tapped, probes, normal); });
    return true;
  }

  const ExplainRequest& request_;
  Rerunner& rerunner_;
  Explanation& result_;
  Case case_;
  Cell cell_;
  DerivedCase derived_;
};

}  // namespace

Explanation explain_combination(const ExplainRequest& request, Rerunner& rerunner) {
  Explanation result{request.combination};
  const Verdict& verdict = request.combination.verdict;
  if (!verdict.first_divergence) return result;
  result.uses_twin = request.combination.twin && verdict.divergence_kind == DivergenceKind::logic;
  result.tap = verdict.first_divergence->tap;
  // Only the outputs of an approximate patch are judged, and the run has already measured the rest.
  if (request.combination.approximation && !verdict.against_one_rank) return result;
  Explainer(request, rerunner, result).run();
  result.launches = rerunner.launches();
  result.combinations = rerunner.combinations();
  return result;
}

}  // namespace lockstep::explain
