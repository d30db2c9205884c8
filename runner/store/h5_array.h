#pragma once

#include <string>

#include "core/array.h"
#include "store/h5.h"

namespace lockstep::h5 {

// With a checksum, and in a type that keeps every bit and that h5py reads as numbers.
void write_array(hid_t group, const std::string& name, const Array& values);

// Any numeric dataset, in a DType that holds its values. It does not look for a checksum.
Array read_array(hid_t dataset);

}  // namespace lockstep::h5
