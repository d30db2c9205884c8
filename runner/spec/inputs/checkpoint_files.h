#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// The files that `model.weights` stands for.
struct CheckpointFiles {
  // The one file, or the model's folder: in a pipeline, its `transformer`.
  std::filesystem::path root;
  std::optional<std::filesystem::path> config;
  std::optional<std::filesystem::path> index;
  // The safetensors files, sorted.
  std::vector<std::filesystem::path> shards;
  // The file in which the index expects each tensor.
  std::map<std::string, std::filesystem::path> indexed;
};

// Opens no shard. Both throw InputError.
CheckpointFiles find_checkpoint(const Located<std::filesystem::path>& weights);
// All of config.json, each key at its line. Empty for a checkpoint without one.
Config checkpoint_config(const Located<std::filesystem::path>& weights);

}  // namespace lockstep
