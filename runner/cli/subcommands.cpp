#include "cli/completion.h"
#include "cli/diff.h"
#include "cli/doctor.h"
#include "cli/explain.h"
#include "cli/gate.h"
#include "cli/init.h"
#include "cli/plan.h"
#include "cli/profile.h"
#include "cli/report.h"
#include "cli/run.h"
#include "cli/subcommand.h"
#include "cli/trace.h"

namespace lockstep {

std::vector<Subcommand> subcommands() {
  return {
      run_subcommand(),     plan_subcommand(),   init_subcommand(),       trace_subcommand(),
      explain_subcommand(), diff_subcommand(),   report_subcommand(),     gate_subcommand(),
      profile_subcommand(), doctor_subcommand(), completion_subcommand(),
  };
}

}  // namespace lockstep
