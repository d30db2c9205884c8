#include "inputs/checkpoint.h"

#include <fmt/format.h>

#include "inputs/checkpoint_files.h"

namespace lockstep {

Checkpoint open_checkpoint(const Located<std::filesystem::path>& weights) {
  const CheckpointFiles files = find_checkpoint(weights);
  Checkpoint checkpoint{files.root};
  for (const auto& shard : files.shards) {
    StoredTensors tensors = open_safetensors(shard);
    checkpoint.tensors.merge(tensors);
    // `merge` leaves only the duplicates in `tensors`.
    if (!tensors.empty()) {
      const std::string& name = tensors.begin()->first;
      throw InputError({shard.string()}, fmt::format("tensor '{}' is also in {}", name,
                                                     checkpoint.tensors.at(name).file().filename().string()));
    }
  }
  for (const auto& [name, shard] : files.indexed) {
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end() || found->second.file() != shard) {
      throw InputError({shard.string()},
                       fmt::format("has no tensor '{}', although the index maps it to this file", name));
    }
  }
  return checkpoint;
}

}  // namespace lockstep
