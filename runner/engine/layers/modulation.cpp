#include "layers/modulation.h"

#include "layers/feed_forward.h"
#include "layers/linear.h"
#include "layers/norms.h"

namespace lockstep {

std::array<Modulation, 2> block_modulations(const at::Tensor& rows) {
  const std::vector<at::Tensor> parts = rows.chunk(6, -1);
  return {{{parts[0], parts[1], parts[2]}, {parts[3], parts[4], parts[5]}}};
}

Activation adaptive_layer_norm(const Module& module, const Activation& x, const Activation& condition,
                               double epsilon) {
  const std::vector<at::Tensor> scale_and_shift =
      linear(module["linear"], silu(module["silu"], condition)).values.unsqueeze(1).chunk(2, -1);
  return module.returns(
      modulate(layer_norm(module["norm"], x, epsilon), scale_and_shift[1], scale_and_shift[0]));
}

}  // namespace lockstep
