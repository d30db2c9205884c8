#include "layers/packed.h"

#include "layers/linear.h"

namespace lockstep {
namespace {

const Shard& channels_of(const Activation& x) {
  if (!x.channels) throw std::logic_error("packed channels exist only inside a TP region");
  return *x.channels;
}

}  // namespace

std::vector<Activation> packed_linear(const Module& module, const Activation& x) {
  const std::vector<int64_t>& widths = module.context().parameters.linear(module.path()).spec.segments;
  const Activation packed = linear(module, x);
  const Shard& channels = channels_of(packed);

  std::vector<Activation> parts;
  int64_t start_in_whole = 0;
  int64_t start_here = 0;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Range held = channels.held.at(i);
    Activation& part = parts.emplace_back(packed.with(packed.values.narrow(-1, start_here, held.size())));
    part.channels = {channels.axis, widths[i], {held.shifted(-start_in_whole)}};
    start_in_whole += widths[i];
    start_here += held.size();
  }
  return parts;
}

Activation join_channels(const std::vector<Activation>& parts) {
  Shard channels{channels_of(parts.at(0)).axis};
  std::vector<at::Tensor> values;
  for (const Activation& part : parts) {
    for (const Range& held : channels_of(part).held) channels.held.push_back(held.shifted(channels.extent));
    channels.extent += channels_of(part).extent;
    values.push_back(part.values);
  }
  Activation joined = parts[0].with(at::cat(values, -1));
  joined.channels = std::move(channels);
  return joined;
}

}  // namespace lockstep
