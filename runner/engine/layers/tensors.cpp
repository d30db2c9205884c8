#include "layers/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace lockstep {
namespace {

// In the order of DType.
constexpr std::array kScalarTypes{at::kBool,  at::kByte,   at::kChar,         at::kShort,
                                  at::kInt,   at::kLong,   at::kHalf,         at::kBFloat16,
                                  at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};

}  // namespace

at::ScalarType scalar_type_of(DType dtype) { return kScalarTypes.at(static_cast<size_t>(dtype)); }

DType dtype_of(const at::Tensor& tensor) {
  const auto* found = std::ranges::find(kScalarTypes, tensor.scalar_type());
  if (found == kScalarTypes.end()) {
    throw std::invalid_argument(
        fmt::format("tensors of type {} are not supported", c10::toString(tensor.scalar_type())));
  }
  return static_cast<DType>(found - kScalarTypes.begin());
}

at::Tensor to_tensor(const Array& array, at::Device device) {
  const auto keep_alive = [array](void* /*data*/) {};
  return at::from_blob(array.bytes().data(), array.shape(), keep_alive, scalar_type_of(array.dtype()))
      .to(device);
}

Array to_array(const at::Tensor& tensor) {
  Array array(dtype_of(tensor), tensor.sizes().vec());
  if (array.size() > 0)
    at::from_blob(array.bytes().data(), tensor.sizes(), tensor.scalar_type()).copy_(tensor);
  return array;
}

Buffer buffer_of(const at::Tensor& tensor) {
  if (!tensor.is_contiguous()) throw std::logic_error("a collective needs a contiguous tensor");
  return {tensor.data_ptr(), tensor.numel(), dtype_of(tensor)};
}

at::Tensor upcast(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? tensor : tensor.to(at::kFloat);
}

at::Tensor take(const at::Tensor& tensor, int64_t axis, const std::vector<Range>& ranges) {
  std::vector<Range> merged;
  for (const Range& range : ranges) {
    if (range.size() == 0) continue;
    if (!merged.empty() && merged.back().end == range.begin) {
      merged.back().end = range.end;
    } else {
      merged.push_back(range);
    }
  }
  if (merged.empty()) return tensor.narrow(axis, 0, 0);
  if (merged.size() == 1 && merged[0] == Range{0, tensor.size(axis)}) return tensor;
  std::vector<at::Tensor> parts;
  parts.reserve(merged.size());
  for (const Range& range : merged) parts.push_back(tensor.narrow(axis, range.begin, range.size()));
  return parts.size() == 1 ? parts[0] : at::cat(parts, axis);
}

}  // namespace lockstep
