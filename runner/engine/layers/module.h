// Module, the handle through which a model reads its weights and records its taps.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "comm/mesh.h"
#include "core/tap_key.h"
#include "inputs/subject.h"
#include "layers/activation.h"
#include "layers/operators.h"
#include "layers/parameters.h"

namespace lockstep {

// The state of one forward on one rank.
struct ForwardContext {
  Mesh& mesh;
  const Parameters& parameters;
  const Operators& operators;
  at::Device device = at::kCPU;
  // The model's floating-point dtype.
  at::ScalarType dtype = at::kFloat;
  // The case's samples that this rank processes.
  Range samples;
  // Receives the taps. Null disables them.
  TapSink* taps = nullptr;
  // How many times each module has returned so far.
  std::unordered_map<std::string, int> calls;
};

// A dotted module path within a forward, as in PyTorch: `model["blocks"][0]["attn"]` is "blocks.0.attn". The
// path selects the module's weights and names its tap. A Module holds no weights and is cheap to copy.
class Module {
 public:
  // The root module. Its tap is named `output`.
  explicit Module(ForwardContext& context) : context_(&context) {}

  Module operator[](std::string_view child) const;
  Module operator[](int64_t index) const;

  const std::string& path() const { return path_; }
  ForwardContext& context() const { return *context_; }
  Mesh& mesh() const { return context_->mesh; }

  // Looks up a weight of this module, which must not be a linear. If the weight is missing, find() returns an
  // undefined tensor and weight() throws.
  at::Tensor find(std::string_view name) const;
  at::Tensor weight(std::string_view name = "weight") const;

  // Taps the module's result and returns it. Always continue with the returned value: `lockstep explain` may
  // have replaced it with the reference's.
  Activation returns(Activation result) const;
  // Taps a tuple of results. Replacement values are written into the tensors in place.
  void returns_all(const std::vector<Activation>& results) const;
  // Like returns(), for an intermediate value. Only `lockstep explain` taps it, as "path[name]".
  Activation probe(std::string_view name, Activation value) const;

 private:
  Module(ForwardContext& context, std::string path) : context_(&context), path_(std::move(path)) {}

  // Counts a call and returns its key ("path", then "path#2"), or nothing if taps are disabled.
  std::optional<TapKey> count_call() const;
  // Taps `x`. Returns the values that replace it, or an undefined tensor.
  at::Tensor tap(std::string name, const Activation& x) const;

  ForwardContext* context_;
  std::string path_;
};

}  // namespace lockstep
