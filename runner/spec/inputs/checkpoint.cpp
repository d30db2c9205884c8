#include "inputs/checkpoint.h"

#include <fmt/format.h>

#include "formats/file_format.h"
#include "formats/torch_file.h"
#include "inputs/checkpoint_files.h"
#include "inputs/weight_prefix.h"

namespace lockstep {
namespace {

TorchFile open_shard(const std::filesystem::path& path, const TorchPython& python) {
  const MappedFile file(path);
  const FileFormat format = format_of(file);
  if (format == FileFormat::torch) return open_torch_file(path, python);
  if (format != FileFormat::safetensors) file.fail("neither a safetensors nor a PyTorch file");
  return {open_safetensors(path)};
}

}  // namespace

std::string Checkpoint::label() const {
  return prefix.empty() ? root.string() : fmt::format("{} (under '{}')", root.string(), prefix);
}

Checkpoint open_checkpoint_of(const ModelSpec& model) {
  const Located<std::filesystem::path>& weights = model.checkpoint.value();
  const CheckpointFiles files = find_checkpoint(weights);
  const TorchPython python =
      model.python ? TorchPython{model.python->interpreter, model.python->env} : TorchPython{};
  Checkpoint checkpoint{.root = files.root, .stated_prefix = model.weights_prefix};
  if (model.weights_prefix.value.empty()) checkpoint.stated_prefix.where = weights.where;
  for (const auto& shard : files.shards) {
    auto [tensors, unreadable] = open_shard(shard, python);
    checkpoint.unreadable.merge(unreadable);
    checkpoint.tensors.merge(tensors);
    // `merge` leaves only the duplicates in `tensors`.
    if (!tensors.empty()) {
      const std::string& name = tensors.begin()->first;
      throw InputError({shard.string()}, fmt::format("tensor '{}' is also in {}", name,
                                                     checkpoint.tensors.at(name).file().filename().string()));
    }
  }
  for (const auto& [name, shard] : files.indexed) {
    if (checkpoint.unreadable.contains(name)) continue;
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end() || found->second.file() != shard) {
      throw InputError({shard.string()},
                       fmt::format("has no tensor '{}', although the index maps it to this file", name));
    }
  }
  check_stated_prefix(checkpoint);
  return checkpoint;
}

Checkpoint open_checkpoint(const Located<std::filesystem::path>& weights) {
  return open_checkpoint_of({.checkpoint = weights});
}

}  // namespace lockstep
