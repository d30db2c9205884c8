#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compare/holding.h"
#include "store/activation_index.h"

namespace lockstep {

// The tensors of an activation file or of a dump, none of them read yet.
struct TensorSet {
  struct Item {
    // A dump's are taps of sample 0.
    TensorKey key;
    // Null if the file did not keep it. Any thread may call it, and it throws on damage.
    std::function<Array()> read;
  };

  std::vector<Item> items;
  // Null for a dump.
  std::shared_ptr<const ActivationIndex> index;
  // They say where the padding is. Only a variant's file has them.
  HoldingTable holdings;
};

// An activation file, a safetensors file or an .npz archive, told apart by their contents. Throws InputError.
TensorSet open_tensor_set(const std::filesystem::path& file);

// Gives a dump the samples of the activation file `index`. With `sample`, it holds that one; without, it
// holds them all, end to end on its first axis.
void split_by_sample(TensorSet& dump, const ActivationIndex& index, std::optional<int64_t> sample);

}  // namespace lockstep
