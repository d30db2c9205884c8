#pragma once

#include <filesystem>

#include "subjects/stored_tensor.h"

namespace lockstep {

// A file that `numpy.save` wrote. Throws InputError.
StoredTensor open_npy(const std::filesystem::path& path);

}  // namespace lockstep
