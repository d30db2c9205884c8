#pragma once

#include <ATen/ATen.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "comm/mesh.h"
#include "family/blueprint.h"
#include "inputs/inputs.h"
#include "inputs/weights.h"

namespace lockstep {

struct LinearParameters {
  LinearSpec spec;
  // Holds the whole weight, although `tp` would split it.
  bool dense = false;
  at::Tensor weight;
  // Undefined if it has none.
  at::Tensor bias;
};

// The part of a linear's cut axis (its outputs or its inputs) that goes to the rank at `index` along tp.
std::vector<Range> tp_part(const LinearSpec& spec, int degree, int index);

// One rank's weights. Of a linear that `tp` splits, only this rank's part is ever read.
class Parameters {
 public:
  struct Options {
    Precision precision;
    at::Device device = at::kCPU;
    // Globs of the linears that stay whole.
    std::vector<std::string> dense;
  };

  Parameters(const Blueprint& blueprint, const WeightSource& source, const Mesh& mesh,
             const Options& options);

  const LinearParameters& linear(const std::string& path) const;
  // Any other weight; undefined if the model has none of this name.
  at::Tensor find(const std::string& name) const;

 private:
  std::unordered_map<std::string, LinearParameters> linears_;
  std::unordered_map<std::string, at::Tensor> others_;
};

}  // namespace lockstep
