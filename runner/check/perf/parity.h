// Compares the outputs of two module calls for `lockstep gate`. Padding is ignored.
#pragma once

#include <optional>
#include <string>

#include "cases/check.h"
#include "cases/patch_precision.h"
#include "compare/figures.h"
#include "perf/benchmark_target.h"

namespace lockstep {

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
  // The reason for any other verdict than `pass`.
  std::string detail;

  // Keeps the worse verdict: `diverged`, then `inconclusive`, then `pass`. On a tie, the first one stays.
  void worsen(TapState state, const std::string& why);
};

struct ParityCriteria {
  Check check;
  Precisions precisions;
  // May be empty. Bit-identical outputs need no oracle.
  Outputs oracle;
};

// Judges each sample separately if the reference's placement has a sample axis.
Parity parity_of(const Outputs& reference, const Outputs& other, const ParityCriteria& criteria);

bool same_outputs(const Outputs& a, const Outputs& b);
// True if all outputs are constant, or any is not finite. A wrong patch could match such outputs.
bool is_degenerate(const Outputs& outputs);

Json to_json(const Parity& parity);

}  // namespace lockstep
