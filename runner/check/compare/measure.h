#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compare/figures.h"
#include "compare/scan.h"
#include "compare/tolerance.h"
#include "core/array.h"

// Computes the Figures of a variant's tensor against the reference's. rules.h decides whether they pass.
namespace lockstep {

struct InstructionSet {
  std::string_view name;
  Scan scan;
};

// Returns the instruction sets that this CPU supports, fastest last.
const std::vector<InstructionSet>& instruction_sets();

struct MeasureOptions {
  // The median can cost more than all other figures together.
  bool with_median = true;
  // Null selects the fastest of instruction_sets().
  Scan scan = nullptr;
};

// The arrays must have one shape, which Figures::worst_index refers to, and be all complex or all real.
Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance, const MeasureOptions& options = {});

Summary summarise(const Array& values);

}  // namespace lockstep
