#include "layers/linear.h"

#include <map>
#include <memory>

#include "layers/call.h"
#include "layers/collectives.h"
#include "layers/sequence.h"
#include "layers/tensors.h"

namespace lockstep {
namespace {

const LinearParameters& parameters_of(const Module& module) {
  return module.context().parameters.linear(module.path());
}

PositionsByRank tp_positions(const Mesh& mesh, const LinearSpec& spec) {
  return [&](int peer) { return tp_part(spec, mesh.degree(Axis::tp), peer); };
}

std::vector<Range> local_channels(const Mesh& mesh, const LinearSpec& spec) {
  return tp_positions(mesh, spec)(mesh.index(Axis::tp));
}

int last_axis(const at::Tensor& values) { return static_cast<int>(values.dim()) - 1; }

at::Tensor affine(const Module& module, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias = {}) {
  return module.context().operators.matmul(x, weight, bias);
}

// Wraps the `product` of a column-split linear as an activation with this rank's channels.
Activation local_columns(const Mesh& mesh, const LinearParameters& layer, const Activation& x,
                         const at::Tensor& product) {
  const std::vector<Range> own = local_channels(mesh, layer.spec);
  Activation result = x.with(layer.dense ? take(product, -1, own) : product);
  result.channels = {last_axis(product), layer.spec.out, own};
  return result;
}

Activation column_linear(const Module& module, const LinearParameters& layer, const Activation& input) {
  Mesh& mesh = module.mesh();
  const Activation x = enter_tp_region(mesh, input);
  return local_columns(mesh, layer, x, affine(module, x.values, layer.weight, layer.bias));
}

Activation all_channels(Mesh& mesh, const LinearSpec& spec, const Activation& part) {
  Activation whole = part.with(
      gather_in_order(mesh, Axis::tp, part.values, last_axis(part.values), tp_positions(mesh, spec)));
  whole.channels.reset();
  return whole;
}

Activation row_linear(const Module& module, const LinearParameters& layer, const Activation& x) {
  Mesh& mesh = module.mesh();
  TORCH_CHECK(x.channels && x.channels->held == local_channels(mesh, layer.spec),
              "a row-split linear needs this rank's channels from a column-split linear");
  if (layer.dense || mesh.degree(Axis::tp) == 1) {
    const Activation whole = all_channels(mesh, layer.spec, x);
    return leave_tp_region(mesh, whole.with(affine(module, whole.values, layer.weight, layer.bias)));
  }
  const Activation sum = module.context().operators.sum_partials(
      module, {affine(module, x.values, layer.weight), x.batched, x.tokens});
  return layer.bias.defined() ? sum.with(sum.values + layer.bias) : sum;
}

struct Packed {
  at::Tensor weight;
  at::Tensor bias;
  std::vector<int64_t> widths;
};

Packed pack(const std::array<Module, 3>& linears) {
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> biases;
  std::vector<int64_t> widths;
  for (const Module& module : linears) {
    const LinearParameters& layer = parameters_of(module);
    TORCH_CHECK(layer.spec.split == Split::column, "'", module.path(), "' is not a column-split linear");
    weights.push_back(layer.weight);
    widths.push_back(layer.weight.size(0));
    if (layer.bias.defined()) biases.push_back(layer.bias);
  }
  return {at::cat(weights), biases.empty() ? at::Tensor() : at::cat(biases), widths};
}

Activation run_linear(const Module& module, const Activation& x) {
  return module.returns(module.context().operators.linear(module, x));
}

}  // namespace

Activation linear(const Module& module, const Activation& x) { return call_module(run_linear, module, x); }

Activation split_linear(const Module& module, const Activation& x) {
  Mesh& mesh = module.mesh();
  const LinearParameters& layer = parameters_of(module);
  const Split split = layer.spec.split;
  if (split == Split::column) return column_linear(module, layer, x);
  if (split == Split::row) return row_linear(module, layer, x);
  if (split == Split::column_gathered && !layer.dense)
    return leave_tp_region(mesh, all_channels(mesh, layer.spec, column_linear(module, layer, x)));
  return x.with(affine(module, x.values, layer.weight, layer.bias));
}

// For a strided input, at::linear adds the bias in a different order and so rounds differently.
at::Tensor plain_matmul(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return at::linear(x.contiguous(), weight, bias);
}

Qkv separate_qkv(const std::array<Module, 3>& linears, const Activation& x) {
  const Activation entered = enter_tp_region(linears[0].mesh(), x);
  return {linear(linears[0], entered), linear(linears[1], entered), linear(linears[2], entered)};
}

decltype(Operators::project_qkv) fused_qkv() {
  // The weights are concatenated on first use, and cached by the path of the query linear.
  auto packs = std::make_shared<std::map<std::string, Packed>>();
  return [packs](const std::array<Module, 3>& linears, const Activation& input) {
    Packed& packed = (*packs)[linears[0].path()];
    if (!packed.weight.defined()) packed = pack(linears);
    Mesh& mesh = linears[0].mesh();
    const Activation x = enter_tp_region(mesh, input);
    const auto products =
        affine(linears[0], x.values, packed.weight, packed.bias).split_with_sizes(packed.widths, -1);
    Qkv qkv;
    for (size_t i = 0; i < qkv.size(); ++i) {
      qkv[i] = linears[i].returns(local_columns(mesh, parameters_of(linears[i]), x, products[i]));
    }
    return qkv;
  };
}

}  // namespace lockstep
