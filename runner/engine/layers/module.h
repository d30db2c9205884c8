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

// What one forward on one rank works with.
struct ForwardContext {
  Mesh& mesh;
  const Parameters& parameters;
  const Operators& operators;
  at::Device device = at::kCPU;
  // The model's floating type.
  at::ScalarType dtype = at::kFloat;
  Range samples;
  // Null to take no taps.
  TapSink* taps = nullptr;
  // How often each module has returned.
  std::unordered_map<std::string, int> calls;
};

// A module path within a forward: the way to its weights, and the name of its tap.
class Module {
 public:
  // The model itself, whose tap is `output`.
  explicit Module(ForwardContext& context) : context_(&context) {}

  Module operator[](std::string_view child) const;
  Module operator[](int64_t index) const;

  const std::string& path() const { return path_; }
  ForwardContext& context() const { return *context_; }
  Mesh& mesh() const { return context_->mesh; }

  // A weight that is not a linear's. find() gives an undefined tensor where weight() throws.
  at::Tensor find(std::string_view name) const;
  at::Tensor weight(std::string_view name = "weight") const;

  // Taps what the module returns, and hands it on.
  Activation returns(Activation result) const;
  // The same for a tuple. A replay overwrites the values.
  void returns_all(const std::vector<Activation>& results) const;
  // Hands on a value from inside the module, which only `lockstep explain` taps, as "path[name]".
  Activation probe(std::string_view name, Activation value) const;

 private:
  Module(ForwardContext& context, std::string path) : context_(&context), path_(std::move(path)) {}

  // The name of the call that now returns: "path", "path#2". Empty if no taps are taken.
  std::optional<TapKey> count_call() const;
  // Taps `x`. Returns the values to go on with in its place, or an undefined tensor.
  at::Tensor tap(std::string name, const Activation& x) const;

  ForwardContext* context_;
  std::string path_;
};

}  // namespace lockstep
