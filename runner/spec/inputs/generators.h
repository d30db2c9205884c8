#pragma once

#include <optional>

#include "cases/input_spec.h"
#include "core/array.h"
#include "inputs/random.h"

namespace lockstep {

// The generators that need no file.

// Nothing if it is the combination's.
std::optional<DType> default_dtype(const Generator& source);
// One sample's tensor. The case's parser has seen to it that `source` suits `shape` and `dtype`.
Array generate(const Generator& source, const Shape& shape, DType dtype, const RandomStream& stream,
               int64_t sample);

}  // namespace lockstep
