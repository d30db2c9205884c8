#include "layers/rotary.h"

#include "layers/sequence.h"
#include "layers/tensors.h"

namespace lockstep {
namespace {

at::Tensor own_part(const Mesh& mesh, const Activation& x, const at::Tensor& table) {
  const at::Tensor rows = rows_for(mesh, x, table, kTokenAxis);
  return x.channels && table.size(kHeadAxis) > 1 ? take(rows, kHeadAxis, x.channels->held) : rows;
}

}  // namespace

Activation rotate_neighbours(const Mesh& mesh, const Activation& x, const Angles& angles) {
  const at::Tensor cos = own_part(mesh, x, angles.cos);
  const at::Tensor sin = own_part(mesh, x, angles.sin);
  const std::vector<at::Tensor> pair = upcast(x.values).unflatten(-1, {cos.size(-1), 2}).unbind(-1);
  const at::Tensor turned =
      at::stack({(pair[0] * cos) - (pair[1] * sin), (pair[1] * cos) + (pair[0] * sin)}, -1);
  return x.with(turned.flatten(-2).to(x.values.scalar_type()));
}

Activation rotate_halves(const Mesh& mesh, const Activation& x, const Angles& angles) {
  const at::Tensor cos = own_part(mesh, x, angles.cos).to(x.values.scalar_type());
  const at::Tensor sin = own_part(mesh, x, angles.sin).to(x.values.scalar_type());
  const int64_t count = cos.size(-1);
  const auto parts = x.values.split_with_sizes({count, count, x.values.size(-1) - (2 * count)}, -1);
  return x.with(
      at::cat({(parts[0] * cos) - (parts[1] * sin), (parts[1] * cos) + (parts[0] * sin), parts[2]}, -1));
}

}  // namespace lockstep
