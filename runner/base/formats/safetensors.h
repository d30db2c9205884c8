#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/stored_tensor.h"

namespace lockstep {

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads the header and holds it against the file's size. Throws InputError.
StoredTensors open_safetensors(const std::filesystem::path& path);

}  // namespace lockstep
