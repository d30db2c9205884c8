#include "explain/explanation.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/load.h"
#include "cases/patch_precision.h"

namespace lockstep::explain {
namespace {

Cell examined_cell(const Case& test_case, const Explanation& explanation) {
  Cell cell = explanation.combination.cell;
  if (!explanation.of_twin) return cell;
  cell.dtype = DType::float32;
  cell.patch = twin_patch(test_case, cell.patch);
  return cell;
}

// A case whose one combination is the examined cell.
DerivedCase examined_case(const Case& test_case, const Explanation& explanation) {
  Cell cell = explanation.combination.cell;
  if (explanation.of_twin) cell.dtype = DType::float32;
  DerivedCase derived(test_case, cell);
  const Node* patches = explanation.of_twin ? derived.find({"patches"}) : nullptr;
  for (size_t i = 0; patches != nullptr && i < patches->children.size(); ++i)
    derived.erase({"patches", patches->children[i].key, "autocast"});
  return derived;
}

class Explainer {
 public:
  Explainer(const Request& request, Rerunner& lab, Explanation& result)
      : request_(request),
        lab_(lab),
        result_(result),
        case_(with_derived_patches(load_case(request.case_file))),
        cell_(examined_cell(case_, result)),
        draft_(examined_case(case_, result)) {}

  void run() {
    if (const std::string why = why_no_bisection(case_, cell_); wants("bisect") && !why.empty())
      result_.not_applicable["bisect"] = why;
    // A rerun shows more, and this stands if there is none.
    const bool was_stored = look_at_stored_run();
    if (request_.stored_only) {
      if (!was_stored) result_.failed["rerun"] = "the run kept too few tensors, so leave --stored out";
      return;
    }
    if (std::ranges::none_of(kSteps, [&](const char* step) { return wants(step); })) return;
    try {
      request_.on_step("Running the combination again");
      run_again();
    } catch (const Halted& error) {
      result_.failed["rerun"] = error.what();
      return;
    } catch (const InputError& error) {
      // Its files, its device or the room for its tensors are not to be had here.
      result_.failed["rerun"] = error.diagnostics().front().message;
      return;
    }
    attempt("bisect", "Searching for the linears to run dense",
            [&] { result_.bisection = bisect(lab_, draft_); });
    attempt("shrink", "Searching for a smaller case", [&] {
      result_.shrinking = shrink(lab_, draft_, verdict(), case_.name.substr(0, 100) + "-shrunk");
      if (!result_.shrinking->stopped.empty()) throw Halted(result_.shrinking->stopped);
    });
  }

 private:
  const Verdict& verdict() const { return request_.combination.verdict; }
  bool wants(const std::string& step) const {
    return request_.steps.contains(step) && !result_.not_applicable.contains(step);
  }

  void attempt(const std::string& step, const std::string& notice, const std::function<void()>& work) {
    if (!wants(step)) return;
    try {
      request_.on_step(notice);
      work();
    } catch (const Halted& error) {
      result_.failed[step] = error.what();
    }
  }

  // Returns whether the run kept all that it takes.
  bool look_at_stored_run() {
    const std::optional<ComparedFiles> files =
        compared_files(request_.run_folder, request_.combination, result_.of_twin);
    if (!files) return false;
    try {
      const Examined stored(*files, case_, cell_, verdict().divergence_kind == DivergenceKind::precision);
      const std::optional<DivergedTap> scene =
          scene_of(stored, result_.tap, diverged_samples(stored, result_.tap));
      if (!scene || stored.reader.holdings().empty() ||
          (request_.combination.oracle && scene->front().oracle.empty()))
        return false;
      describe(*scene);
      return true;
    } catch (const std::runtime_error& error) {
      throw InputError({}, error.what());
    }
  }

  void describe(const DivergedTap& scene) {
    result_.shape = scene.front().shape;
    if (wants("where")) result_.where = where_wrong(scene);
    if (wants("pattern")) result_.patterns = patterns_in(scene);
  }

  void run_again() {
    DerivedCase tapped = draft_;
    // Error must have no way round the taps, as it has round a list of globs.
    if (request_.all_taps || case_.taps.kind == TapSelection::Kind::globs) tapped.erase({"taps"});
    const Interventions probes = probes_for(case_, result_.tap);
    const Rerun rerun = lab_.rerun(tapped, probes);
    const std::optional<ComparedFiles> files = compared_files(rerun.folder->path(), rerun.record, false);
    if (!files) throw Halted("the rerun left no activation files");
    const Examined plain(*files, case_, cell_, verdict().divergence_kind == DivergenceKind::precision);
    if (diverged_samples(plain, result_.tap).empty()) {
      throw Halted(
          fmt::format("run again, it does not diverge at {}: the code, the weights or the device have "
                      "changed, or the result is not repeatable",
                      result_.tap));
    }

    const TapRow& first = *std::ranges::find(plain.rows, TapState::diverged, &TapRow::state);
    result_.tap = first.tap;
    result_.where.reset();
    result_.patterns.reset();
    if (const std::optional<DivergedTap> scene =
            scene_of(plain, first.tap, diverged_samples(plain, first.tap))) {
      describe(*scene);
    } else {
      for (const char* step : {"where", "pattern"}) {
        if (wants(step)) result_.not_applicable[step] = first.note;
      }
    }
    attempt("replay", "Replaying each module on the reference's inputs",
            [&] { result_.replay = replay_modules(lab_, tapped, probes, plain); });
  }

  const Request& request_;
  Rerunner& lab_;
  Explanation& result_;
  Case case_;
  Cell cell_;
  DerivedCase draft_;
};

}  // namespace

Explanation explain_combination(const Request& request, Rerunner& lab) {
  Explanation result{request.combination};
  const Verdict& verdict = request.combination.verdict;
  if (!verdict.first_divergence) return result;
  result.of_twin = request.combination.twin && verdict.divergence_kind == DivergenceKind::logic;
  result.tap = verdict.first_divergence->tap;
  Explainer(request, lab, result).run();
  result.launches = lab.launches();
  result.combinations = lab.combinations();
  return result;
}

}  // namespace lockstep::explain
