#pragma once

#include <filesystem>

#include "core/error.h"
#include "formats/stored_tensor.h"

namespace lockstep {

struct NpyHeader {
  DType dtype = DType::float32;
  Shape shape;
  bool is_fortran = false;
  uint64_t data_start = 0;
  // Of the data, which `contents` may not have.
  uint64_t bytes = 0;
};

// Throws InputError.
NpyHeader read_npy_header(std::string_view contents, const Location& where);

// A file that `numpy.save` wrote. Throws InputError.
StoredTensor open_npy(const std::filesystem::path& path);

}  // namespace lockstep
