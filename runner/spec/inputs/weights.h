#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cases/case.h"
#include "core/placement.h"

namespace lockstep {

// Random weights, or a checkpoint's.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // The weight `name`, whose whole shape is `shape`, rounded to `dtype`. With `shard`, only that part is
  // read or generated.
  virtual Array read(const std::string& name, const Shape& shape, DType dtype,
                     const std::optional<Shard>& shard) const = 0;
};

std::unique_ptr<WeightSource> open_weights(const ModelSpec& model, int64_t seed);

// The preset's config over the checkpoint's config.json, without private keys such as `_class_name`.
Config effective_config(const ModelSpec& model, const Preset& preset);

}  // namespace lockstep
