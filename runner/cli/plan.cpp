#include "cli/plan.h"

#include <fmt/format.h>

#include "report/plan_listing.h"
#include "store/document.h"

namespace lockstep {

int plan(const PlanOptions& options) {
  const Plan loaded = load_plan(options.cases);
  fmt::print("{}",
             options.json ? json_text(plan_json(loaded), 2) + "\n" : plan_text(loaded, Style::of(stdout)));
  return 0;
}

}  // namespace lockstep
