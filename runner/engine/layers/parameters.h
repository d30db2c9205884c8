// Loads one rank's shard of a model's weights.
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
  // True if this rank holds the whole weight, although the blueprint lets `tp` split it.
  bool dense = false;
  at::Tensor weight;
  // Undefined if the linear has no bias.
  at::Tensor bias;
};

// The ranges of a linear's split axis (outputs, or inputs if row-split) that go to tp rank `index`.
std::vector<Range> tp_part(const LinearSpec& spec, int degree, int index);

// For a linear that `tp` splits, only this rank's shard is ever read from the source.
class Parameters {
 public:
  struct Options {
    Precision precision;
    at::Device device = at::kCPU;
    // Globs that match the linears to leave unsplit.
    std::vector<std::string> dense;
    // Multiplies every weight, after it is rounded.
    double scale = 1;
  };

  Parameters(const Blueprint& blueprint, const WeightSource& source, const Mesh& mesh,
             const Options& options);

  const LinearParameters& linear(const std::string& path) const;
  // Looks up a weight that does not belong to a linear. Returns an undefined tensor if there is none.
  at::Tensor find(const std::string& name) const;

 private:
  std::unordered_map<std::string, LinearParameters> linears_;
  std::unordered_map<std::string, at::Tensor> others_;
};

}  // namespace lockstep
