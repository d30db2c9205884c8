#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/stored_tensor.h"

namespace lockstep {

using StoredTensors = std::map<std::string, StoredTensor>;

// Opens a safetensors file, and validates its header against the file size. Reads no tensor data. Throws
// InputError.
StoredTensors open_safetensors(const std::filesystem::path& path);

}  // namespace lockstep
