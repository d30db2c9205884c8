#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "comm/communicator.h"
#include "core/array.h"

namespace lockstep {

at::ScalarType scalar_type_of(DType dtype);
DType dtype_of(const at::Tensor& tensor);

// On the CPU the tensor shares the array's bytes.
at::Tensor to_tensor(const Array& array, at::Device device);
// Always a copy.
Array to_array(const at::Tensor& tensor);
// The tensor must be contiguous.
Buffer buffer_of(const at::Tensor& tensor);

// Half types become float32. An oracle's float64 stays as it is.
at::Tensor upcast(const at::Tensor& tensor);

// The given ranges of one axis, end to end.
at::Tensor take(const at::Tensor& tensor, int64_t axis, const std::vector<Range>& ranges);

}  // namespace lockstep
