#pragma once

// Gives `lockstep diff` one interface to activation files and to dumps (safetensors, PyTorch and NumPy
// files).

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "compare/shard_map.h"
#include "store/activation_index.h"

namespace lockstep {

// The tensors of one file. Each is read on demand.
struct TensorSet {
  struct Item {
    // A dump's tensors count as taps of sample 0.
    TensorKey key;
    // Null if the file did not store the values. Thread-safe. Throws if the file is damaged.
    std::function<Array()> read;
  };

  std::vector<Item> items;
  // Null for a dump.
  std::shared_ptr<const ActivationIndex> index;
  // These locate the padding. Only a variant's file has them.
  ShardMapTable shard_maps;
};

// Detects the format from the file's contents. Throws InputError.
TensorSet open_tensor_set(const std::filesystem::path& file);

// Assigns a dump's tensors to the samples of the activation file `index`. With `sample`, the dump is that one
// sample. Otherwise it is all samples, concatenated along the first axis.
void split_by_sample(TensorSet& dump, const ActivationIndex& index, std::optional<int64_t> sample);

}  // namespace lockstep
