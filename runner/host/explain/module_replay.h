#pragma once

#include <string>
#include <vector>

#include "explain/patterns.h"
#include "explain/rerunner.h"

namespace lockstep::explain {

// One kind of module that makes error of one look, in one block or several.
struct ErrorSource {
  // In the order in which they ran. The rest is about the first.
  std::vector<std::string> taps;
  TapRow worst;
  std::vector<Pattern> patterns;
  // Why it may only have inherited its error, or "".
  std::string doubt;
};

struct Replayed {
  std::vector<ErrorSource> sources;
  // Taps that diverge in the plain run, and agree on the reference's inputs.
  std::vector<std::string> inheritors;
  // Those that the forward went on with as they were.
  std::vector<std::string> unreplaced;
  // More than one where inferred placements had to settle.
  int passes = 0;
};

// For the reruns of a case whose first divergence is at `tap`.
Interventions probes_for(const Case& test_case, const std::string& tap);

// The samples in which `tap` diverged.
std::vector<int64_t> diverged_samples(const Examined& run, const std::string& tap);

// Runs `draft` with every module on the reference's inputs. `plain` is its run with the same probes.
Replayed replay_modules(Rerunner& lab, const DerivedCase& draft, const Interventions& probes,
                        const Examined& plain);

}  // namespace lockstep::explain
