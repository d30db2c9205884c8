#include "layers/arguments.h"

#include <algorithm>

#include "layers/tensors.h"

namespace lockstep {
namespace {

Tokens tokens_of(const InputTensor& tensor, int axis) {
  for (const PaddedAxis& padded : tensor.placement.padded) {
    if (padded.axis == axis) return {padded.segments};
  }
  return {{Segment{tensor.values.shape().at(axis)}}};
}

}  // namespace

bool Arguments::has(const std::string& name) const {
  const auto found = std::ranges::find(batch_.inputs, name, &Input::name);
  if (found == batch_.inputs.end()) return false;
  const Json* plain = std::get_if<Json>(&found->value);
  return plain == nullptr || !plain->is_null();
}

const Input& Arguments::input(const std::string& name) const {
  const auto found = std::ranges::find(batch_.inputs, name, &Input::name);
  TORCH_CHECK(found != batch_.inputs.end(), "the input '", name, "' is missing");
  return *found;
}

at::Tensor Arguments::tensor(const std::string& name) const {
  return to_tensor(std::get<InputTensor>(input(name).value).values, context_.device);
}

std::vector<at::Tensor> Arguments::tensors(const std::string& name) const {
  std::vector<at::Tensor> tensors;
  for (const Input& item : std::get<InputList>(input(name).value))
    tensors.push_back(to_tensor(std::get<InputTensor>(item.value).values, context_.device));
  return tensors;
}

Tokens Arguments::tokens(const std::string& name, int axis) const {
  return tokens_of(std::get<InputTensor>(input(name).value), axis);
}

Activation Arguments::stream_of(const Input& input) const {
  const auto& tensor = std::get<InputTensor>(input.value);
  // Always copy, so that the input has the same memory alignment as every other activation.
  return {to_tensor(tensor.values, context_.device).to(context_.dtype, false, true), true,
          tokens_of(tensor, 1)};
}

Activation Arguments::stream(const std::string& name) const { return stream_of(input(name)); }

std::vector<Activation> Arguments::streams(const std::string& name) const {
  std::vector<Activation> streams;
  for (const Input& item : std::get<InputList>(input(name).value)) streams.push_back(stream_of(item));
  return streams;
}

const Json& Arguments::plain(const std::string& name) const { return std::get<Json>(input(name).value); }

}  // namespace lockstep
