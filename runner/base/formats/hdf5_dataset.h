#pragma once

#include <filesystem>
#include <string>

#include "core/array.h"

namespace lockstep {

// Reads a numeric dataset from any HDF5 file, for `file` inputs. Throws std::runtime_error.
Array read_hdf5_dataset(const std::filesystem::path& file, const std::string& dataset);

}  // namespace lockstep
