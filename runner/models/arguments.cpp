#include "models/arguments.h"

#include <algorithm>

#include "layers/tensors.h"

namespace lockstep {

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

Activation Arguments::stream_of(const Input& input) const {
  const auto& [values, placement] = std::get<InputTensor>(input.value);
  Tokens tokens{{Segment{values.shape().at(1)}}};
  for (const PaddedAxis& padded : placement.padded) {
    if (padded.axis == 1) tokens.segments = padded.segments;
  }
  // The copy is aligned as every other activation is.
  return {to_tensor(values, context_.device).to(context_.dtype, false, true), true, tokens};
}

Activation Arguments::stream(const std::string& name) const { return stream_of(input(name)); }

std::vector<Activation> Arguments::streams(const std::string& name) const {
  std::vector<Activation> streams;
  for (const Input& item : std::get<InputList>(input(name).value)) streams.push_back(stream_of(item));
  return streams;
}

const Json& Arguments::plain(const std::string& name) const { return std::get<Json>(input(name).value); }

}  // namespace lockstep
