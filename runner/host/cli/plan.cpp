#include <fmt/format.h>

#include "cli/case_options.h"
#include "cli/output.h"
#include "cli/subcommand.h"
#include "os/document.h"
#include "report/plan_listing.h"

namespace lockstep {
namespace {

struct PlanOptions {
  CaseOptions cases;
  bool json = false;
};

int plan(const PlanOptions& options) {
  const Plan loaded = load_plan(options.cases);
  print_output(options.json ? json_text(plan_json(loaded), 2) + "\n" : plan_text(loaded, Style::of(stdout)));
  return 0;
}

}  // namespace

Subcommand plan_subcommand() {
  const auto options = std::make_shared<PlanOptions>();
  std::vector<Argument> arguments = case_arguments(options->cases);
  arguments.push_back(argument::flag("--json", options->json, "Print JSON instead of a table"));
  return {.name = "plan",
          .summary = "Validate the cases, and list their combinations, ranks and storage",
          .footer = "Example:\n  lockstep plan cases/qwen-image.yaml --set 'matrix.seed=[1,2,3]'",
          .arguments = std::move(arguments),
          .run = [options](const std::string&) { return plan(*options); }};
}

}  // namespace lockstep
