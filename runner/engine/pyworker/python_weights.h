#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cases/case.h"
#include "inputs/checkpoint.h"
#include "inputs/random.h"
#include "pyworker/fusion.h"

namespace lockstep {

// Weight shapes by name, for checking that two implementations have the same weights.
using WeightShapes = std::map<std::string, Shape>;

// Supplies a Python model's parameters and buffers: random values, or those of a checkpoint.
class PythonWeights {
 public:
  // `listed` is the worker's list of weights. Throws std::runtime_error if a checkpoint does not fit, or
  // `reference.fuse` does not.
  PythonWeights(const Case& test_case, int64_t seed, const Json& listed);

  // The indices in `listed` of the weights that get values. The others keep their own.
  std::vector<size_t> supplied() const;
  // In the model's dtype, unless converting to that is left to the worker.
  Array read(size_t index) const;
  std::pair<DType, Shape> type_of(size_t index) const;
  // Equal for two objects of one launch only if they read the same values.
  std::string identity() const;
  // The shapes of the supplied weights, by the name that seeds them or that the checkpoint uses.
  WeightShapes shapes() const;
  const Fusion& fusion() const { return fusion_; }

 private:
  struct Source {
    std::string name;
    Shape shape;
    DType dtype = DType::float32;
    WeightRole role = WeightRole::plain;
    // Set if the weight is only this part of that tensor.
    std::optional<Shard> shard;
    // The checkpoint's tensors that make it up, joined along `axis`.
    std::vector<std::string> stored;
    int axis = 0;
  };
  // One way to read a checkpoint's names.
  struct Match;

  static Source source_of(const std::string& name, const Json& weight, const ModelSpec& model,
                          const Fusion& fusion);
  std::set<std::string> possible_names(const Checkpoint& checkpoint, const Case& test_case,
                                       const Json& listed) const;
  static Match match(const Checkpoint& checkpoint, const ModelSpec& stored_as, const Json& listed,
                     const ModelSpec& model, const Fusion& fusion);

  int64_t seed_;
  Fusion fusion_;
  std::optional<Checkpoint> checkpoint_;
  std::map<size_t, Source> sources_;
};

// Throws std::runtime_error unless both have the same weights.
void check_same_weights(const WeightShapes& reference, const WeightShapes& subject);

}  // namespace lockstep
