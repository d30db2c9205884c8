#include "layers/embeddings.h"

#include <cmath>

#include "layers/feed_forward.h"
#include "layers/linear.h"
#include "layers/rotary.h"
#include "layers/tensors.h"

namespace lockstep {

at::Tensor sinusoidal_embedding(const at::Tensor& timesteps, int64_t channels, double scale) {
  constexpr double kLongestPeriod = 10000;
  const int64_t pairs = channels / 2;
  // Computed on the CPU, because `scale` magnifies any difference between two devices' exp().
  const at::Tensor frequencies = at::exp(at::arange(pairs, at::kFloat) * -std::log(kLongestPeriod) / pairs);
  const at::Tensor angles = at::outer(timesteps.to(at::kFloat), frequencies.to(timesteps.device())) * scale;
  return at::cat({angles.cos(), angles.sin(), angles.new_zeros({angles.size(0), channels % 2})}, -1);
}

Activation timestep_perceptron(const Module& module, const Activation& x) {
  return module.returns(linear(module["linear_2"], silu(module["act"], linear(module["linear_1"], x))));
}

Activation rotate_pairs(const Module& module, const Activation& x, const at::Tensor& turns) {
  const at::Tensor local_turns = rotary_rows(module, x, turns, 0).unsqueeze(-2);
  if (x.values.numel() == 0) return x;
  const at::Tensor pairs = at::view_as_complex(upcast(x.values).contiguous().unflatten(-1, {-1, 2}));
  return x.with(at::view_as_real(pairs * local_turns).flatten(-2).to(x.values.scalar_type()));
}

}  // namespace lockstep
