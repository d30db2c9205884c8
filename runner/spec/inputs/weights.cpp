#include "inputs/weights.h"

#include <fmt/format.h>

#include <utility>

#include "inputs/checkpoint.h"
#include "inputs/checkpoint_files.h"
#include "inputs/random.h"

namespace lockstep {
namespace {

class RandomWeights : public WeightSource {
 public:
  explicit RandomWeights(int64_t seed) : seed_(seed) {}

  Array read(const std::string& name, const Shape& shape, DType dtype,
             const std::optional<Shard>& shard) const override {
    return random_weight(seed_, name, shape, dtype, shard);
  }

 private:
  int64_t seed_;
};

class CheckpointWeights : public WeightSource {
 public:
  explicit CheckpointWeights(Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {}

  // check_case() has validated the names and shapes, but the files may have changed since.
  Array read(const std::string& name, const Shape& shape, DType dtype,
             const std::optional<Shard>& shard) const override {
    const auto found = checkpoint_.tensors.find(name);
    if (found == checkpoint_.tensors.end()) {
      throw InputError({checkpoint_.root.string()}, fmt::format("has no tensor '{}'", name));
    }
    const StoredTensor& tensor = found->second;
    if (tensor.shape() != shape || !is_floating(tensor.dtype())) {
      throw InputError({tensor.file().string()},
                       fmt::format("tensor '{}' is {} {}, and the model needs floating {}", name,
                                   name_of(tensor.dtype()), to_string(tensor.shape()), to_string(shape)));
    }
    return tensor.read(shard).cast(dtype);
  }

 private:
  Checkpoint checkpoint_;
};

class RenamedWeights : public WeightSource {
 public:
  RenamedWeights(std::unique_ptr<WeightSource> source, Renames rules)
      : source_(std::move(source)), rules_(std::move(rules)) {}

  Array read(const std::string& name, const Shape& shape, DType dtype,
             const std::optional<Shard>& shard) const override {
    return source_->read(renamed(rules_, name), shape, dtype, shard);
  }

 private:
  std::unique_ptr<WeightSource> source_;
  Renames rules_;
};

std::unique_ptr<WeightSource> open_source(const ModelSpec& model, int64_t seed) {
  if (model.checkpoint) return std::make_unique<CheckpointWeights>(open_checkpoint(*model.checkpoint));
  return std::make_unique<RandomWeights>(seed);
}

}  // namespace

std::unique_ptr<WeightSource> open_weights(const ModelSpec& model, int64_t seed) {
  return std::make_unique<RenamedWeights>(open_source(model, seed), model.rename);
}

Config effective_config(const ModelSpec& model, const Preset& preset) {
  Config config = preset.config;
  if (model.checkpoint) config.merge(checkpoint_config(*model.checkpoint));
  std::erase_if(config, [](const auto& entry) { return entry.first.starts_with('_'); });
  return config;
}

}  // namespace lockstep
