// Conversions between LibTorch tensors and lockstep's own types, and two small tensor helpers.
#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "comm/communicator.h"
#include "core/array.h"

namespace lockstep {

at::ScalarType scalar_type_of(DType dtype);
DType dtype_of(const at::Tensor& tensor);

// On the CPU, the tensor shares the array's memory.
at::Tensor to_tensor(const Array& array, at::Device device);
// Always copies.
Array to_array(const at::Tensor& tensor);
// The tensor must be contiguous.
Buffer buffer_of(const at::Tensor& tensor);

// Casts to float32, except that float64 stays, so that an oracle keeps its precision.
at::Tensor upcast(const at::Tensor& tensor);

// Concatenates the given ranges of one axis. The result may be a view of `tensor`.
at::Tensor take(const at::Tensor& tensor, int64_t axis, const std::vector<Range>& ranges);

}  // namespace lockstep
