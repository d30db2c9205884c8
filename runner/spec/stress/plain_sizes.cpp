#include "stress/plain_sizes.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

// Random values are [batch, channels], [batch, tokens, channels] or [batch, channels, ..., height, width]. A
// grid ends in its coordinates. Masks and token ids have no channels.
bool is_channel_axis(const TensorSpec& tensor, size_t axis, size_t axes) {
  const auto& source = tensor.generators.front().source;
  if (std::holds_alternative<generator::Grid>(source)) return axis + 1 == axes;
  const bool is_random =
      std::holds_alternative<generator::Normal>(source) || std::holds_alternative<generator::Uniform>(source);
  return (is_random || std::holds_alternative<generator::File>(source)) && axis == (axes > 3 ? 1 : axes - 1);
}

}  // namespace

std::string UnnamedAxis::name() const { return fmt::format("{}[{}]", input, axis); }

std::vector<PlainSize> plain_sizes(const Preset& preset) {
  std::vector<PlainSize> sizes;
  for (const InputSpec& input : preset.inputs) {
    const auto* tensor = std::get_if<TensorSpec>(&input.kind);
    if (tensor == nullptr || !tensor->shape) continue;
    const std::vector<Extent>& shape = *tensor->shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::vector<Dim>& terms = shape[axis].terms;
      // An axis of 1 is for broadcasting.
      if (terms.size() != 1 || !terms[0].name.empty() || terms[0].size == 1 ||
          is_channel_axis(*tensor, axis, shape.size()))
        continue;
      const auto found =
          std::ranges::find(sizes, terms[0].size, [](const PlainSize& each) { return each.dim.size; });
      PlainSize& size = found != sizes.end() ? *found : sizes.emplace_back(PlainSize{terms[0]});
      size.axes.push_back({input.name, axis, size.dim.size});
      size.dim.name += (size.dim.name.empty() ? "" : "=") + size.axes.back().name();
      size.is_spatial |= shape.size() > 3;
    }
  }
  return sizes;
}

Preset with_plain_sizes_named(Preset preset) {
  for (const PlainSize& size : plain_sizes(preset)) {
    preset.dims.push_back(size.dim);
    for (const UnnamedAxis& axis : size.axes) {
      InputSpec& input = *std::ranges::find(preset.inputs, axis.input, &InputSpec::name);
      std::get<TensorSpec>(input.kind).shape.value()[axis.axis].terms = {size.dim};
    }
  }
  return preset;
}

}  // namespace lockstep
