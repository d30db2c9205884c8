#pragma once

#include <optional>
#include <string>

#include "core/array.h"
#include "formats/h5.h"

namespace lockstep::h5 {

// With a checksum, and in a type that keeps every bit and that h5py reads as numbers.
Written write_array(hid_t group, const std::string& name, const Array& values);

struct ArrayHeader {
  DType dtype = DType::float32;
  Shape shape;
  // Where its bytes lie in the file, if they lie there as they would in memory.
  std::optional<uint64_t> offset;
};

ArrayHeader read_header(hid_t dataset);

// Any numeric dataset, in a DType that holds its values. It does not look for a checksum.
Array read_array(hid_t dataset);

}  // namespace lockstep::h5
