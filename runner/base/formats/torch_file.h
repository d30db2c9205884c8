#pragma once

// Reads the files of `torch.save`, without converting or copying them. A Python process loads a file with
// `weights_only=True` and reports where each tensor is, and this process maps the file. A process asks once
// for each version of a file.
//
// A tensor in nested dicts and lists is named by its keys and indices, joined with dots.

#include <filesystem>
#include <map>
#include <string>

#include "core/error.h"
#include "formats/safetensors.h"

namespace lockstep {

// The Python that has torch.
struct TorchPython {
  // Empty for the default interpreter.
  std::string interpreter;
  std::map<std::string, std::string> env;

  bool operator==(const TorchPython&) const = default;
};

struct TorchFile {
  StoredTensors tensors;
  // Why each other tensor cannot be read. That is an error only if the tensor is needed.
  std::map<std::string, InputError> unreadable;
};

// Thread-safe. Throws InputError.
TorchFile open_torch_file(const std::filesystem::path& path, const TorchPython& python);

}  // namespace lockstep
