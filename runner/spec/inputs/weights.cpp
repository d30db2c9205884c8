#include "inputs/weights.h"

#include <fmt/format.h>

#include <set>

#include "inputs/checkpoint.h"
#include "inputs/checkpoint_files.h"
#include "inputs/random.h"
#include "inputs/weight_prefix.h"

namespace lockstep {
namespace {

class ModelWeights : public WeightSource {
 public:
  ModelWeights(const ModelSpec& model, int64_t seed, const std::vector<std::string>& names)
      : renames_(model.rename), seed_(seed) {
    if (!model.checkpoint) return;
    std::set<std::string> stored_names;
    for (const std::string& name : names) stored_names.insert(renamed(renames_, name));
    checkpoint_ = select_weights(open_checkpoint_of(model), stored_names);
  }

  Array read(const std::string& name, const Shape& shape, DType dtype,
             const std::optional<Shard>& shard) const override {
    const std::string stored_name = renamed(renames_, name);
    if (!checkpoint_) return random_weight(seed_, stored_name, shape, dtype, shard);

    // check_case() has validated the names and shapes, but the files may have changed since.
    const auto found = checkpoint_->tensors.find(stored_name);
    if (found == checkpoint_->tensors.end()) {
      throw InputError({checkpoint_->root.string()}, fmt::format("has no tensor '{}'", stored_name));
    }
    const StoredTensor& tensor = found->second;
    if (tensor.shape() != shape || !is_floating(tensor.dtype())) {
      throw InputError({tensor.file().string()},
                       fmt::format("tensor '{}' is {} {}, and the model needs floating {}", stored_name,
                                   name_of(tensor.dtype()), to_string(tensor.shape()), to_string(shape)));
    }
    return tensor.read(shard).cast(dtype);
  }

 private:
  Renames renames_;
  int64_t seed_;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace

std::unique_ptr<WeightSource> open_weights(const ModelSpec& model, int64_t seed,
                                           const std::vector<std::string>& names) {
  return std::make_unique<ModelWeights>(model, seed, names);
}

Config effective_config(const ModelSpec& model, const Preset& preset) {
  Config config = preset.config;
  if (model.checkpoint) config.merge(checkpoint_config(*model.checkpoint));
  std::erase_if(config, [](const auto& entry) { return entry.first.starts_with('_'); });
  return config;
}

}  // namespace lockstep
