#include "cli/subcommand.h"

namespace lockstep {

std::vector<Subcommand> subcommands() {
  return {
      run_subcommand(),     plan_subcommand(),   init_subcommand(),       trace_subcommand(),
      explain_subcommand(), diff_subcommand(),   report_subcommand(),     gate_subcommand(),
      profile_subcommand(), doctor_subcommand(), completion_subcommand(),
  };
}

}  // namespace lockstep
