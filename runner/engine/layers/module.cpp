#include "layers/module.h"

#include <ATen/record_function.h>
#include <fmt/format.h>

#include "core/progress_marker.h"
#include "layers/tensors.h"
#include "os/heap.h"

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
  const std::optional<TapKey> call = count_call();
  if (!call) return result;
  if (at::Tensor other = tap(call->name(), result); other.defined()) result.values = std::move(other);
  return result;
}

void Module::returns_all(const std::vector<Activation>& results) const {
  const std::optional<TapKey> call = count_call();
  for (size_t i = 0; call && i < results.size(); ++i) {
    const at::Tensor other = tap(call->result(i, results.size()).name(), results[i]);
    if (other.defined()) results[i].values.copy_(other);
  }
}

Activation Module::probe(std::string_view name, Activation value) const {
  const TapSink* taps = context_->taps;
  if (taps == nullptr || !taps->intervenes()) return value;
  TapKey key = TapKey{path_}.with_probe(name);
  key.call = ++context_->calls[key.name()];
  std::string call = key.name();
  if (!taps->probes(call)) return value;
  if (at::Tensor other = tap(std::move(call), value); other.defined()) value.values = std::move(other);
  return value;
}

std::optional<TapKey> Module::count_call() const {
  std::string module = path_.empty() ? std::string(kOutput) : path_;
  note_module(module);
  if (context_->taps == nullptr) return std::nullopt;
  const int call = ++context_->calls[module];
  return TapKey{std::move(module), call};
}

at::Tensor Module::tap(std::string name, const Activation& x) const {
  TapSink& taps = *context_->taps;
  if (!taps.wants(name)) {
    // The sink counts what it receives. The results that it skips fragment the heap just as much.
    if (x.values.is_cpu()) note_heap_turnover(x.values.nbytes());
    return {};
  }
  // Keep the copy of the tap out of the record of the model's operators.
  const at::DisableRecordFunctionGuard unrecorded;
  TapPiece piece{std::move(name), context_->samples, placement_of(mesh(), x), to_array(x.values)};
  const std::optional<Array> other = taps.intervenes() ? taps.substitute(piece) : std::nullopt;
  taps.add(std::move(piece));
  // Copy, because the model may work in place and the reference's bytes are used again.
  return other ? at::empty_like(x.values).copy_(to_tensor(*other, at::kCPU)) : at::Tensor();
}

}  // namespace lockstep
