#pragma once

#include <optional>

#include "compare/figures.h"
#include "compare/tolerance.h"
#include "core/array.h"

namespace lockstep {

// The arrays have one shape, and are all complex or all real. Figures::worst_index counts their elements.
Figures measure(const Array& reference, const Array& variant, const std::optional<Array>& oracle,
                const Tolerance& tolerance);

Summary summarise(const Array& values);

}  // namespace lockstep
