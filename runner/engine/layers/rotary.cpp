#include "layers/rotary.h"

#include "layers/tensors.h"

namespace lockstep {

at::Tensor local_rotary_table(const Module& module, const Activation& x, const at::Tensor& table) {
  const at::Tensor rows = rotary_rows(module, x, table, kTokenAxis);
  return x.channels && table.size(kHeadAxis) > 1 ? take(rows, kHeadAxis, x.channels->held) : rows;
}

at::Tensor rotary_rows(const Module& module, const Activation& x, const at::Tensor& table, int64_t axis) {
  const Tokens& tokens = x.token_layout();
  TORCH_CHECK(table.size(axis) == tokens.total(), "a rotary table of ", table.size(axis),
              " rows does not fit ", tokens.total(), " tokens");
  return take(table, axis, module.context().operators.rotary_positions(module.mesh(), tokens));
}

Activation rotate_neighbours(const Module& module, const Activation& x, const Angles& angles) {
  const at::Tensor cos = local_rotary_table(module, x, angles.cos);
  const at::Tensor sin = local_rotary_table(module, x, angles.sin);
  const std::vector<at::Tensor> pair = upcast(x.values).unflatten(-1, {cos.size(-1), 2}).unbind(-1);
  const at::Tensor rotated_values =
      at::stack({(pair[0] * cos) - (pair[1] * sin), (pair[1] * cos) + (pair[0] * sin)}, -1);
  return x.with(rotated_values.flatten(-2).to(x.values.scalar_type()));
}

Activation rotate_halves(const Module& module, const Activation& x, const Angles& angles) {
  const at::Tensor cos = local_rotary_table(module, x, angles.cos).to(x.values.scalar_type());
  const at::Tensor sin = local_rotary_table(module, x, angles.sin).to(x.values.scalar_type());
  const int64_t count = cos.size(-1);
  const auto parts = x.values.split_with_sizes({count, count, x.values.size(-1) - (2 * count)}, -1);
  return x.with(
      at::cat({(parts[0] * cos) - (parts[1] * sin), (parts[1] * cos) + (parts[0] * sin), parts[2]}, -1));
}

}  // namespace lockstep
