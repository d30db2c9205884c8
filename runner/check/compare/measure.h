#pragma once

#include <optional>

#include "compare/figures.h"
#include "compare/scan.h"
#include "compare/tolerance.h"
#include "core/array.h"

namespace lockstep {

struct MeasureOptions {
  // It can cost more than all the other figures together.
  bool with_median = true;
  // By default the best of instruction_sets().
  Scan scan = nullptr;
};

// The arrays have one shape, and are all complex or all real. Figures::worst_index counts their elements.
Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance, const MeasureOptions& options = {});

Summary summarise(const Array& values);

}  // namespace lockstep
