#pragma once

#include <optional>

#include "cases/input_spec.h"
#include "core/array.h"
#include "subjects/random.h"

namespace lockstep {

// The generators that need no file. `shape` is one sample's; a dtype of nothing is the combination's.

std::optional<DType> default_dtype(const Generator& source);
// Throws InputError unless `source` can fill such a tensor.
void check_generator(const Generator& source, const Shape& shape, std::optional<DType> dtype);
Array generate(const Generator& source, const Shape& shape, DType dtype, const RandomStream& stream,
               int64_t sample);

// Array::cast, and also from real to complex.
Array converted(const Array& values, DType dtype);

}  // namespace lockstep
