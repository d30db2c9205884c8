#include "layers/module.h"

#include <ATen/record_function.h>
#include <fmt/format.h>

#include "compare/tap_name.h"
#include "core/whereabouts.h"
#include "layers/tensors.h"

namespace lockstep {
namespace {

Placement placement_of(const Mesh& mesh, const Activation& x) {
  Placement placement;
  if (x.batched) placement.sample_axis = 0;
  if (x.tokens) {
    if (!x.folded) placement.shards.push_back({x.token_axis(), x.tokens->total(), x.tokens->held(mesh)});
    placement.padded.push_back({x.token_axis(), x.tokens->segments});
  }
  if (x.channels) placement.shards.push_back(*x.channels);
  return placement;
}

}  // namespace

Module Module::operator[](std::string_view child) const {
  return {*context_, path_.empty() ? std::string(child) : fmt::format("{}.{}", path_, child)};
}

Module Module::operator[](int64_t index) const { return (*this)[std::to_string(index)]; }

at::Tensor Module::find(std::string_view name) const {
  return context_->parameters.find((*this)[name].path_);
}

at::Tensor Module::weight(std::string_view name) const {
  at::Tensor found = find(name);
  TORCH_CHECK(found.defined(), "the blueprint has no weight '", (*this)[name].path_, "'");
  return found;
}

Activation Module::returns(Activation result) const {
  returns_all({result});
  return result;
}

void Module::returns_all(const std::vector<Activation>& results) const {
  std::string call = path_.empty() ? std::string(kOutput) : path_;
  note_module(call);
  TapSink* taps = context_->taps;
  if (taps == nullptr) return;
  if (const int count = ++context_->calls[call]; count > 1) call += fmt::format("#{}", count);

  // Copying a tap is not one of the model's operators.
  const at::DisableRecordFunctionGuard unrecorded;
  for (size_t i = 0; i < results.size(); ++i) {
    std::string name = results.size() == 1 ? call : fmt::format("{}[{}]", call, i);
    if (!taps->wants(name)) continue;
    taps->add(
        {std::move(name), context_->samples, placement_of(mesh(), results[i]), to_array(results[i].values)});
  }
}

}  // namespace lockstep
