#include "inputs/tensor_maker.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "inputs/generators.h"
#include "inputs/input_file.h"

namespace lockstep {
namespace {

// Promotes the dtypes of two per-sample generators. nullopt (the combination's dtype) wins, then the wider
// dtype.
std::optional<DType> common_dtype(std::optional<DType> a, std::optional<DType> b) {
  if (!a || !b) return std::nullopt;
  if (*a != *b && is_half(*a) && is_half(*b)) return DType::float32;
  if (std::min(*a, *b) == DType::uint8 && std::max(*a, *b) == DType::int8) return DType::int16;
  return std::max(*a, *b);
}

// An additive mask often holds its dtype's lowest value. As an infinity it would give NaN in a masked row.
Array cast_without_overflow(const Array& values, DType dtype) {
  if (dtype == values.dtype() || dtype == DType::float64) return values.cast(dtype);
  double largest = std::numeric_limits<float>::max();
  if (is_half(dtype)) largest = dtype == DType::float16 ? 0x1.ffcp15 : 0x1.fep127;
  const Array wide = values.cast(DType::float64);
  Array clamped(DType::float64, values.shape());
  std::ranges::transform(wide.as<double>(), clamped.as<double>().begin(), [&](double value) {
    return std::isfinite(value) ? std::clamp(value, -largest, largest) : value;
  });
  return clamped.cast(dtype);
}

}  // namespace

TensorMaker::TensorMaker(std::string name, const TensorSpec& spec) : name_(std::move(name)), spec_(&spec) {
  std::optional<DType> inferred = DType::boolean;
  for (const Generator& source : spec.generators) {
    std::optional<StoredTensor>& file = files_.emplace_back();
    std::optional<DType> own = default_dtype(source);
    if (const auto* named = std::get_if<generator::File>(&source.source)) {
      file = open_input_file(*named, source.where);
      if (!named->follows_combination || !is_floating(file->dtype())) own = file->dtype();
    }
    inferred = common_dtype(inferred, own);
  }
  dtype_ = spec.dtype ? spec.dtype : inferred;

  if (spec.shape) {
    extents_ = *spec.shape;
  } else if (const auto& file = files_.at(0)) {
    for (const int64_t size : file->shape()) extents_.push_back({false, {Dim{"", size}}});
  }
  for (const Extent& extent : extents_) {
    if (extent.is_batch) batch_axis_ = static_cast<int>(sample_shape_.size());
    sample_shape_.push_back(extent.size());
  }
  for (size_t i = 0; i < files_.size(); ++i) {
    if (const auto& file = files_[i]) check_file(*file, spec.generators[i].where);
  }
}

// A file may have any number of rows along the batch axis. A file without that axis is one row.
void TensorMaker::check_file(const StoredTensor& file, const Location& where) const {
  Shape row = file.shape();
  if (batch_axis_ && row.size() + 1 == sample_shape_.size()) row.insert(row.begin() + *batch_axis_, 1);
  if (batch_axis_ && row.size() == sample_shape_.size() && row[*batch_axis_] > 0) row[*batch_axis_] = 1;
  if (row != sample_shape_) {
    throw InputError(where,
                     fmt::format("{}: holds a tensor of shape {}, and input '{}' is {}", file.file().string(),
                                 to_string(file.shape()), name_, to_string(extents_)));
  }
  if (is_complex(file.dtype()) != (dtype_ && is_complex(*dtype_))) {
    throw InputError(where, fmt::format("{}: holds {}, which does not convert to the dtype of input '{}'",
                                        file.file().string(), name_of(file.dtype()), name_));
  }
}

Array TensorMaker::row_of(const StoredTensor& file, int64_t sample) const {
  if (!batch_axis_ || file.shape().size() != sample_shape_.size()) return file.read().reshaped(sample_shape_);
  const int64_t rows = file.shape()[*batch_axis_];
  return file.read(Shard{*batch_axis_, rows, {Range{0, 1}.shifted(sample % rows)}});
}

Array TensorMaker::make(int64_t seed, int64_t sample, DType combination) const {
  const DType dtype = dtype_.value_or(combination);
  const int64_t source_sample = batch_axis_ ? sample : 0;
  const size_t entry = source_sample % files_.size();
  if (const auto& file = files_[entry]) {
    const Array row = row_of(*file, source_sample);
    return dtype_ ? row.cast(dtype) : cast_without_overflow(row, dtype);
  }
  const RandomStream stream(seed, name_, batch_axis_ ? sample : RandomStream::kSharedInput);
  return generate(spec_->generators[entry], sample_shape_, dtype, stream, source_sample);
}

std::string to_string(const std::vector<Extent>& extents) {
  std::vector<std::string> axes;
  axes.reserve(extents.size());
  for (const Extent& extent : extents)
    axes.push_back(extent.is_batch ? "batch" : std::to_string(extent.size()));
  return fmt::format("[{}]", fmt::join(axes, ", "));
}

Segment padded_segment(const Dim& dim, Range samples, std::optional<Range> trim_to) {
  Segment segment{trim_to ? 0 : dim.size};
  for (int64_t i = samples.begin; i < samples.end; ++i) segment.lengths.push_back(dim.length(i));
  for (int64_t i = trim_to.value_or(Range{}).begin; i < trim_to.value_or(Range{}).end; ++i)
    segment.extent = std::max(segment.extent, dim.length(i));
  segment.trimmed = dim.size - segment.extent;
  return segment;
}

std::vector<const InputSpec*> tensor_inputs(const std::vector<InputSpec>& inputs) {
  std::vector<const InputSpec*> tensors;
  for (const InputSpec& input : inputs) {
    if (std::holds_alternative<TensorSpec>(input.kind)) tensors.push_back(&input);
    if (const auto* list = std::get_if<ListSpec>(&input.kind)) {
      const std::vector<const InputSpec*> items = tensor_inputs(list->items);
      tensors.insert(tensors.end(), items.begin(), items.end());
    }
  }
  return tensors;
}

}  // namespace lockstep
