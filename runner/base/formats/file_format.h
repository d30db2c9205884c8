#pragma once

#include <cstdint>
#include <filesystem>

#include "os/mapped_file.h"

namespace lockstep {

enum class FileFormat : uint8_t { unknown, safetensors, torch, npy, npz, hdf5 };

// Tells a tensor file's format from its first bytes. If those fit none, the extension decides, so that the
// format's reader can say what is wrong.
FileFormat format_of(const MappedFile& file);

// True for .pt, .pth, .bin and .ckpt.
bool has_torch_extension(const std::filesystem::path& path);

}  // namespace lockstep
