// Gives a forward the case's inputs by name, as tensors on the model's device.
#pragma once

#include <string>
#include <vector>

#include "inputs/inputs.h"
#include "layers/module.h"

namespace lockstep {

// The family's InputReader has already validated the inputs. Reading a missing one throws.
class Arguments {
 public:
  Arguments(const Batch& batch, const ForwardContext& context) : batch_(batch), context_(context) {}

  // False if the argument is missing or null.
  bool has(const std::string& name) const;
  // A tensor, or a list of tensors, in the dtype that the case gives it.
  at::Tensor tensor(const std::string& name) const;
  std::vector<at::Tensor> tensors(const std::string& name) const;
  // Describes `axis` of a tensor as a token axis, including its padding.
  Tokens tokens(const std::string& name, int axis) const;
  // A [batch, tokens, channels] input, or a list of them, cast to the model's dtype. It keeps its padding and
  // is not sharded: pass it to shard_tokens().
  Activation stream(const std::string& name) const;
  std::vector<Activation> streams(const std::string& name) const;
  // An argument that is not a tensor.
  const Json& plain(const std::string& name) const;

 private:
  const Input& input(const std::string& name) const;
  Activation stream_of(const Input& input) const;

  const Batch& batch_;
  const ForwardContext& context_;
};

}  // namespace lockstep
