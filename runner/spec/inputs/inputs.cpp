#include "inputs/inputs.h"

#include <algorithm>

#include "inputs/input_scale.h"
#include "inputs/tensor_maker.h"

namespace lockstep {
namespace {

struct BatchRequest {
  int64_t seed;
  Precision precision;
  Range samples;
  std::optional<Range> trim_to;
  std::string_view only_dim;
  double scale;
};

Array stack_samples(const TensorMaker& maker, const BatchRequest& request) {
  const DType rounded = request.precision.rounded;
  const std::optional<int> axis = maker.batch_axis();
  if (!axis || request.samples.size() == 1) return maker.make(request.seed, request.samples.begin, rounded);

  Shape shape = maker.sample_shape();
  shape[*axis] = request.samples.size();
  Array stacked(maker.dtype().value_or(rounded), shape);
  Region region = whole_region(shape);
  for (int64_t row = 0; row < request.samples.size(); ++row) {
    region[*axis] = {{row, row + 1}};
    put(maker.make(request.seed, request.samples.begin + row, rounded), region, stacked);
  }
  return stacked;
}

bool is_padded(const Dim& dim) { return !dim.lengths.empty(); }

Segment segment_of(const Dim& dim, const BatchRequest& request) {
  if (!is_padded(dim)) return {dim.size};
  const bool may_trim = request.only_dim.empty() || request.only_dim == dim.name;
  return padded_segment(dim, request.samples, may_trim ? request.trim_to : std::nullopt);
}

InputTensor make_tensor(const InputSpec& spec, const BatchRequest& request) {
  const TensorMaker maker(spec.name, std::get<TensorSpec>(spec.kind));
  InputTensor tensor{stack_samples(maker, request), {maker.batch_axis()}};
  if (request.scale != 1 && is_scaled_input(spec)) tensor.values = scaled(tensor.values, request.scale);
  for (int axis = 0; axis < std::ssize(maker.extents()); ++axis) {
    const std::vector<Dim>& terms = maker.extents()[axis].terms;
    if (std::ranges::none_of(terms, is_padded)) continue;
    PaddedAxis& padded = tensor.placement.padded.emplace_back(PaddedAxis{axis});
    std::vector<Range> kept;
    int64_t start = 0;
    for (const Dim& term : terms) {
      padded.segments.push_back(segment_of(term, request));
      kept.push_back({start, start + padded.segments.back().extent});
      start += term.size;
    }
    if (total_size(kept) < start) tensor.values = tensor.values.take(axis, kept);
  }
  tensor.values = tensor.values.cast(request.precision.of(tensor.values.dtype()));
  return tensor;
}

InputList make_inputs(const std::vector<InputSpec>& specs, const BatchRequest& request) {
  InputList inputs;
  for (const InputSpec& spec : specs) {
    auto& value = inputs.emplace_back(Input{spec.name}).value;
    if (std::holds_alternative<TensorSpec>(spec.kind)) {
      value.emplace<InputTensor>(make_tensor(spec, request));
    } else if (const auto* list = std::get_if<ListSpec>(&spec.kind)) {
      value.emplace<InputList>(make_inputs(list->items, request));
    } else if (const auto* each = std::get_if<PerSampleSpec>(&spec.kind)) {
      Json& entries = value.emplace<Json>(Json::value_t::array);
      for (int64_t i = request.samples.begin; i < request.samples.end; ++i) {
        entries.push_back(each->values[i % each->values.size()]);
      }
    } else {
      value.emplace<Json>(std::get<PlainSpec>(spec.kind).value);
    }
  }
  return inputs;
}

}  // namespace

Batch make_batch(const Preset& preset, int64_t seed, Precision precision, Range samples,
                 std::optional<Range> trim_to, std::string_view only_dim) {
  return {samples, make_inputs(preset.inputs, {seed, precision, samples, trim_to, only_dim,
                                               preset.stress.input_scale.value_or(1)})};
}

}  // namespace lockstep
