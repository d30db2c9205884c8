#pragma once

// Reads NumPy's .npy format. The readers throw InputError.

#include <filesystem>

#include "core/error.h"
#include "formats/stored_tensor.h"

namespace lockstep {

struct NpyHeader {
  DType dtype = DType::float32;
  Shape shape;
  bool is_fortran = false;
  uint64_t data_start = 0;
  // The size of the data according to the header. The caller checks it against the actual size.
  uint64_t bytes = 0;
  bool is_big_endian = false;

  Encoding encoding() const;
};

NpyHeader read_npy_header(std::string_view contents, const Location& where);

// Opens a file written by `numpy.save`.
StoredTensor open_npy(const std::filesystem::path& path);

}  // namespace lockstep
