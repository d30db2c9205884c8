#include "layers/operators.h"

#include "layers/linear.h"
#include "layers/tensors.h"

namespace lockstep {

Operators::Operators()
    : project_qkv(separate_qkv),
      mask_for_keys([](const at::Tensor& mask, const std::vector<Range>& positions) {
        return take(mask, 1, positions);
      }),
      attend(fused_attention) {}

}  // namespace lockstep
