#pragma once

#include <functional>

#include "compare/rules.h"

// The rules of rules.h, for tensors that need not be in this process.
namespace lockstep {

// The run that a tensor comes from.
enum class Operand : uint8_t { none, reference, oracle, jitter };

// A variant's tensor, and those of the runs that it is compared with.
struct Operands {
  DType reference = DType::float32;
  DType variant = DType::float32;
  bool has_oracle = false;
  // As measure(), with the tensors of these runs as its `reference` and its `oracle`.
  std::function<Figures(Operand expected, Operand centre, const Tolerance&, bool with_median)> measure;
};

// `jittered` is called only if that run is measured against, and must then have a result.
Operands operands_of(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                     std::function<std::optional<Array>()> jittered, Scan scan = nullptr);

Finding apply_rule(const Operands& operands, const Tolerance& tolerance, bool with_median = true);
Finding apply_jitter(const Operands& operands, Tolerance tolerance, Operand noisy = Operand::jitter);
Finding apply_bounds(Operands operands, const Tolerance& tolerance);

}  // namespace lockstep
