#pragma once

#include <optional>

#include "compare/figures.h"
#include "compare/scan.h"
#include "compare/tolerance.h"
#include "core/array.h"

namespace lockstep {

// The arrays have one shape, and are all complex or all real. Figures::worst_index counts their elements.
// `scan` is by default the best of instruction_sets().
Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance, Scan scan = nullptr);

Summary summarise(const Array& values);

}  // namespace lockstep
