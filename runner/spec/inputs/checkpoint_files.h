#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// The files of the checkpoint that a case's `model.weights` refers to.
struct CheckpointFiles {
  // The checkpoint file, or the model's folder. For a diffusers pipeline, this is the `transformer`
  // subfolder.
  std::filesystem::path root;
  std::optional<std::filesystem::path> config;
  std::optional<std::filesystem::path> index;
  // The safetensors or PyTorch files, sorted.
  std::vector<std::filesystem::path> shards;
  // The shard of each tensor, according to the index.
  std::map<std::string, std::filesystem::path> indexed;
};

// Finds the files without opening any shard. Throws InputError.
CheckpointFiles find_checkpoint(const Located<std::filesystem::path>& weights);
// Reads config.json, with the location of each key. Empty if there is no config.json. Throws InputError.
Config checkpoint_config(const Located<std::filesystem::path>& weights);

}  // namespace lockstep
