#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "core/placement.h"

namespace lockstep {

// Provides a model's weights, either random or from a checkpoint.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Returns the weight `name`, rounded to `dtype`. `shape` is its unsharded shape. With `shard`, only that
  // part is read or generated.
  virtual Array read(const std::string& name, const Shape& shape, DType dtype,
                     const std::optional<Shard>& shard) const = 0;
};

// `names` are those of the model's weights. They find the weights in a checkpoint that has a prefix.
std::unique_ptr<WeightSource> open_weights(const ModelSpec& model, int64_t seed,
                                           const std::vector<std::string>& names = {});

// Returns the checkpoint's config.json overridden by the preset's config, without private keys such as
// `_class_name`.
Config effective_config(const ModelSpec& model, const Preset& preset);

}  // namespace lockstep
