#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "cases/case.h"
#include "formats/safetensors.h"

namespace lockstep {

// The tensors of a checkpoint, from all of its shards.
struct Checkpoint {
  // The checkpoint file, or the model's folder.
  std::filesystem::path root;
  StoredTensors tensors;
  // Why each other tensor cannot be read. That is an error only if it is among the model's weights.
  std::map<std::string, InputError> unreadable;
  // The case's `weights_prefix`. Without one, this is empty and has the location of `weights`.
  Located<std::string> stated_prefix;
  // What select_weights() has removed from the names.
  std::string prefix;

  // For messages: the root, and the prefix if there is one.
  std::string label() const;
};

// Both validate the header of every shard, read no tensor data, and throw InputError at the first error. The
// model must have a checkpoint.
Checkpoint open_checkpoint_of(const ModelSpec& model);
Checkpoint open_checkpoint(const Located<std::filesystem::path>& weights);

}  // namespace lockstep
