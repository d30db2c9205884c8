#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"
#include "inputs/checkpoint.h"

namespace lockstep {

// Weights by name, to hold two implementations against each other.
using WeightShapes = std::map<std::string, Shape>;

// The values that a case gives to a Python model's parameters and buffers.
class PythonWeights {
 public:
  // `listed` is the worker's list of them. Throws std::runtime_error if a checkpoint does not fit.
  PythonWeights(const ModelSpec& model, int64_t seed, const Json& listed);

  // The places in the list of those that get values; the rest keep their own.
  std::vector<size_t> supplied() const;
  Array read(size_t index) const;
  // Of those that get values, under the names that they are drawn or read by.
  WeightShapes shapes() const;

 private:
  struct Wanted {
    std::string name;
    Shape shape;
    DType dtype = DType::float32;
  };

  void match_checkpoint(const Checkpoint& checkpoint, const Renames& rename, const Json& listed);

  int64_t seed_;
  std::optional<Checkpoint> checkpoint_;
  std::map<size_t, Wanted> wanted_;
};

// Throws std::runtime_error unless both have the same weights.
void check_same_weights(const WeightShapes& reference, const WeightShapes& subject);

}  // namespace lockstep
