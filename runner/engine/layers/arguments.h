#pragma once

#include <string>
#include <vector>

#include "inputs/inputs.h"
#include "layers/module.h"

namespace lockstep {

// A forward's keyword arguments, on its device. InputReader has already checked them.
class Arguments {
 public:
  Arguments(const Batch& batch, const ForwardContext& context) : batch_(batch), context_(context) {}

  // False for an argument that is null too.
  bool has(const std::string& name) const;
  // As the case gave it.
  at::Tensor tensor(const std::string& name) const;
  std::vector<at::Tensor> tensors(const std::string& name) const;
  // The token axis of a tensor, with its padding.
  Tokens tokens(const std::string& name, int axis) const;
  // [batch, tokens, channels] in the model's dtype, with all of its tokens and with their padding.
  Activation stream(const std::string& name) const;
  std::vector<Activation> streams(const std::string& name) const;
  const Json& plain(const std::string& name) const;

 private:
  const Input& input(const std::string& name) const;
  Activation stream_of(const Input& input) const;

  const Batch& batch_;
  const ForwardContext& context_;
};

}  // namespace lockstep
