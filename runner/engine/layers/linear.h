#pragma once

#include <array>

#include "layers/module.h"

namespace lockstep {

// The linear at `module`, in the form that its blueprint gives it under `tp`. A column-split one opens a TP
// region and leaves this rank its own channels; a row-split one takes those and closes the region.
Activation linear(const Module& module, const Activation& x);

// The plain forms of Operators::linear and Operators::matmul.
Activation split_linear(const Module& module, const Activation& x);
at::Tensor plain_matmul(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

// The forms of Operators::project_qkv: three matmuls, or one.
Qkv separate_qkv(const std::array<Module, 3>& linears, const Activation& x);
decltype(Operators::project_qkv) fused_qkv();

}  // namespace lockstep
