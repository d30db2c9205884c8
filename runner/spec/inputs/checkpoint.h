#pragma once

#include <filesystem>

#include "cases/case.h"
#include "formats/safetensors.h"

namespace lockstep {

struct Checkpoint {
  // The one file, or the model's folder.
  std::filesystem::path root;
  // Each with its dtype, shape and file.
  StoredTensors tensors;
};

// Reads and checks every header, and no tensor. Throws InputError for the first fault.
Checkpoint open_checkpoint(const Located<std::filesystem::path>& weights);

}  // namespace lockstep
