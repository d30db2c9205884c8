#pragma once

// Reads and writes Arrays as HDF5 datasets.

#include <optional>
#include <string>

#include "core/array.h"
#include "formats/h5.h"

namespace lockstep::h5 {

// Writes `values` with a checksum, in a lossless type that h5py reads as numbers.
WrittenDataset write_array(hid_t group, const std::string& name, const Array& values);

struct ArrayHeader {
  DType dtype = DType::float32;
  Shape shape;
  // The file offset of the data. Set only if the stored bytes have the in-memory layout.
  std::optional<uint64_t> offset;
};

ArrayHeader read_header(hid_t dataset);

// Reads a numeric dataset into a DType that holds its values exactly, or throws. Does not verify the
// checksum.
Array read_array(hid_t dataset);

}  // namespace lockstep::h5
