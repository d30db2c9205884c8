// Linear layers with tensor parallelism.
#pragma once

#include <array>

#include "layers/module.h"

namespace lockstep {

// Runs and taps the linear at `module`. The blueprint says how `tp` splits it. A column-split linear starts a
// TP region and returns this rank's channels. A row-split linear takes those channels and ends the region.
Activation linear(const Module& module, const Activation& x);

// The defaults for Operators::linear and Operators::matmul.
Activation split_linear(const Module& module, const Activation& x);
at::Tensor plain_matmul(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);

// Implementations of Operators::project_qkv: three matmuls (the default), or one fused matmul.
Qkv separate_qkv(const std::array<Module, 3>& linears, const Activation& x);
decltype(Operators::project_qkv) fused_qkv();

}  // namespace lockstep
