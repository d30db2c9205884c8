#include "judge/variant_judge.h"

#include <algorithm>

#include "cases/patch_precision.h"
#include "cases/tap_name.h"

namespace lockstep {
namespace {

Comparison::Terms terms_for(const Case& test_case, const Run& run) {
  Check check = test_case.patches.at(run.cell.patch).check;
  if (run.repeats_reference) check.rule = Rule::bitwise;
  const Precisions precisions = precisions_of(test_case, run.cell);
  std::vector<std::string> compiled;
  for (const std::string& patch : {run.cell.patch, test_case.reference.patch})
    std::ranges::transform(test_case.patches.at(patch).compile, std::back_inserter(compiled),
                           &Located<std::string>::value);
  return {check,
          precisions.reference,
          test_case.samples,
          tap_globs_of(test_case),
          test_case.model.python || test_case.reference.model,
          precisions.variant,
          std::move(compiled)};
}

std::shared_ptr<StoredTaps> open_yardstick(const Plan& plan, std::optional<size_t> run,
                                           const std::filesystem::path& run_folder, StoredRuns& stored,
                                           bool is_temporary) {
  if (!run) return nullptr;
  // A file that is held open keeps its space after it is removed.
  StoredRuns once;
  return (is_temporary ? once : stored).open(run_folder / plan.runs.at(*run).file);
}

}  // namespace

VariantJudge::VariantJudge(const Plan& plan, const Run& run, const std::filesystem::path& run_folder,
                           StoredRuns& stored, bool are_temporary)
    : reference_(open_yardstick(plan, run.reference, run_folder, stored, are_temporary)),
      oracle_(open_yardstick(plan, run.oracle, run_folder, stored, are_temporary)),
      comparison_(terms_for(plan.case_of(run), run), *reference_, oracle_.get()) {}

// One under an inferred placement may yet be dismissed, so the first of a known placement counts too.
bool VariantJudge::may_diverge_first(const std::string& tap, Range samples, bool is_inferred) {
  if (!comparison_.has_diverged(tap, samples)) return false;
  const std::vector<std::string>& order = comparison_.order();
  const ptrdiff_t place = std::ranges::find(order, tap) - order.begin();
  if (place > (is_inferred ? first_ : first_known_)) return false;
  first_ = std::min(first_, place);
  if (!is_inferred) first_known_ = place;
  return true;
}

}  // namespace lockstep
