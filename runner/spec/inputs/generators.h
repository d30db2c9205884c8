#pragma once

// Computes the values of every input generator except `file`.

#include <optional>

#include "cases/input_spec.h"
#include "core/array.h"
#include "inputs/random.h"

namespace lockstep {

// Returns the generator's own dtype, or nullopt if it uses the combination's dtype.
std::optional<DType> default_dtype(const Generator& source);
// Generates one sample's tensor. The case parser has already validated `source` against `shape` and `dtype`.
Array generate(const Generator& source, const Shape& shape, DType dtype, const RandomStream& stream,
               int64_t sample);

}  // namespace lockstep
