#pragma once

#include "core/array.h"

// Arithmetic on whole arrays, for gradients. Each function returns a new array.
namespace lockstep {

// In double precision, so that a complex value is two doubles.
Array as_doubles(const Array& values);
Array multiplied(const Array& values, double factor);
// `zeroed` has a uint8 for each element.
Array with_zeros(const Array& values, const Array& zeroed);
Array copy_of(const Array& values);
Array take_region(Array values, const Region& region);
bool is_all_zero(const Array& values);

}  // namespace lockstep
