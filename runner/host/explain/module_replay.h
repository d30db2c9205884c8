#pragma once

// The `replay` step: reruns a case with each module's output replaced by the reference's. Every module then
// gets correct inputs, so one that still diverges causes error itself instead of inheriting it.

#include <string>
#include <vector>

#include "explain/patterns.h"
#include "explain/rerunner.h"

namespace lockstep::explain {

// A module that causes error. The same module in several blocks is one entry if the patterns match.
struct FaultyModule {
  // In execution order. The other fields describe the first.
  std::vector<std::string> taps;
  TapRow worst;
  std::vector<Pattern> patterns;
  // A reason why the error may be inherited after all, or "".
  std::string caveat;
  // Why no pattern was sought, or "".
  std::string alignment_doubt;
};

struct ReplayResult {
  std::vector<FaultyModule> faulty_modules;
  // Taps that diverge in the normal run, but pass on the reference's inputs.
  std::vector<std::string> inherited;
  // Taps whose values could not be replaced by the reference's.
  std::vector<std::string> unreplaced;
  // The number of replays. More than one if inferred placements changed between them.
  int passes = 0;
};

// Chooses the probes for rerunning a case whose first divergence is at `tap`.
Interventions probes_for(const Case& test_case, const std::string& tap);

// `normal` is a run of `derived` with the same probes and nothing replaced.
ReplayResult replay_modules(Rerunner& rerunner, const DerivedCase& derived, const Interventions& probes,
                            const ComparedRun& normal);

}  // namespace lockstep::explain
