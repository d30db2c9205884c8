#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "inputs/checkpoint.h"
#include "inputs/random.h"

namespace lockstep {

// Weight shapes by name, for checking that two implementations have the same weights.
using WeightShapes = std::map<std::string, Shape>;

// Supplies a Python model's parameters and buffers: random values, or those of a checkpoint.
class PythonWeights {
 public:
  // `listed` is the worker's list of weights. Throws std::runtime_error if a checkpoint does not fit.
  PythonWeights(const ModelSpec& model, int64_t seed, const Json& listed);

  // The indices in `listed` of the weights that get values. The others keep their own.
  std::vector<size_t> supplied() const;
  Array read(size_t index) const;
  // The shapes of the supplied weights, by the name that seeds them or that the checkpoint uses.
  WeightShapes shapes() const;

 private:
  struct Source {
    std::string name;
    Shape shape;
    DType dtype = DType::float32;
    WeightRole role = WeightRole::plain;
  };

  void match_checkpoint(const Checkpoint& checkpoint, const Renames& rename, const Json& listed);

  int64_t seed_;
  std::optional<Checkpoint> checkpoint_;
  std::map<size_t, Source> sources_;
};

// Throws std::runtime_error unless both have the same weights.
void check_same_weights(const WeightShapes& reference, const WeightShapes& subject);

}  // namespace lockstep
