#pragma once

#include <filesystem>

#include "cases/case.h"
#include "formats/safetensors.h"

namespace lockstep {

// The tensors of a safetensors checkpoint, from all of its shards.
struct Checkpoint {
  // The checkpoint file, or the model's folder.
  std::filesystem::path root;
  StoredTensors tensors;
};

// Validates the header of every shard, and reads no tensor data. Throws InputError at the first error.
Checkpoint open_checkpoint(const Located<std::filesystem::path>& weights);

}  // namespace lockstep
