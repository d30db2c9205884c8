#pragma once

#include <optional>
#include <string>

#include "cases/check.h"
#include "cases/patch_precision.h"
#include "compare/figures.h"
#include "perf/benchmark_target.h"

namespace lockstep {

// One call's outputs against another's, padding left out.
struct Parity {
  bool equal = true;
  int64_t elements = 0;
  // Absent if the shapes differ.
  std::optional<int64_t> differing = 0;
  double max_difference = 0;
  double difference_sum = 0;
  std::optional<double> noise_ratio;
  // `pass`, `diverged` or `inconclusive`.
  TapState verdict = TapState::pass;
  // Why it did not pass.
  std::string detail;

  // A divergence stands over a doubt, and the first of either over later ones.
  void worsen(TapState state, const std::string& why);
};

struct ParityBaseline {
  Check check;
  Precisions precisions;
  // Empty if there is none. Equal outputs need none.
  Outputs oracle;
};

// Judges each sample on its own, where the reference's placement tells them apart.
Parity parity_of(const Outputs& reference, const Outputs& other, const ParityBaseline& yardstick);

bool same_outputs(const Outputs& a, const Outputs& b);
// Whether they are all constant, or one is not finite: a wrong patch might then agree.
bool proves_nothing(const Outputs& outputs);

Json to_json(const Parity& parity);

}  // namespace lockstep
