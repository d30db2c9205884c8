#pragma once

#include <filesystem>
#include <string>

#include "core/array.h"

namespace lockstep {

// Any numeric dataset of any HDF5 file, for inputs read from a file. Throws std::runtime_error.
Array read_hdf5_dataset(const std::filesystem::path& file, const std::string& dataset);

}  // namespace lockstep
