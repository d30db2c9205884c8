// read-run CASE RUN: plans a case, then measures each tap of a run's last combination against its reference.
// It uses the header paths and names of lockstep 0.1, so do not update it when those change.
#include <algorithm>
#include <iostream>

#include "cases/load.h"
#include "compare/measure.h"
#include "compare/tap_name.h"
#include "compare/verdict.h"
#include "models/family.h"
#include "plan/plan.h"
#include "store/activation_file.h"
#include "store/run_record.h"

int main(int count, char** arguments) try {
  using namespace lockstep;
  if (count != 3) return 2;
  const Plan plan = make_plan({load_case(arguments[1], {"matrix.seed=[1, 2]"})});
  const Layout& layout = plan.combinations.back().cell.layout;
  std::cout << plan.combinations.size() << " combinations, the last on " << layout.ranks()
            << " ranks with sp " << layout.sp << "\n";
  if (std::ranges::count(families(), "qwen_image", &Family::name) == 1)
    std::cout << "qwen_image is built in\n";

  const std::filesystem::path folder = arguments[2];
  const RunRecord record = read_run_record(folder);
  const CombinationRecord& last = record.combinations.back();
  const std::string& kind = last.verdict.kind;
  std::cout << "exit code " << exit_code_for(record) << ", kind '" << kind << "'\n";

  const ActivationReader variant(folder / *last.activations);
  const ActivationReader reference(folder / *last.reference);
  const auto agrees = [&](const std::string& tap) {
    return measure(*reference.tap(0, tap), *variant.tap(0, tap), std::nullopt, Tolerance{}).relative_error <
           1e-4;
  };
  if (std::ranges::any_of(reference.tap_order(), is_output) &&
      std::ranges::all_of(reference.tap_order(), agrees))
    std::cout << "every tap agrees\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
