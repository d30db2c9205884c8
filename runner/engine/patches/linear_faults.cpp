// Injected faults in linears and in their tensor-parallel split.
#include "layers/sequence.h"
#include "layers/tensors.h"
#include "patches/fault_registry.h"

namespace lockstep {
namespace {

const LinearParameters& layer_at(const Module& module) {
  return module.context().parameters.linear(module.path());
}

// Each rank adds the bias to its partial sum.
void bias_on_every_rank(Operators& operators) {
  wrap_step(operators.sum_partials, [](const auto& correct, const Module& module, Activation partial) {
    const at::Tensor& bias = layer_at(module).bias;
    // The layer itself adds rank 0's bias.
    if (bias.defined() && module.mesh().index(Axis::tp) > 0) partial.values = partial.values + bias;
    return correct(module, partial);
  });
}

// Each rank continues with its own partial sum.
void missing_all_reduce(Operators& operators) {
  operators.sum_partials = [](const Module& module, const Activation& partial) {
    return leave_tp_region(module.mesh(), partial);
  };
}

// Both the layer and its caller reduce.
void doubled_all_reduce(Operators& operators) {
  wrap_step(operators.sum_partials, [](const auto& correct, const Module& module, const Activation& partial) {
    return correct(module, partial.with(all_reduce(module.mesh(), Axis::tp, partial.values)));
  });
}

// [gate, up] is split as one block, so rank 0 of 2 gets the whole gate and uses half of it as `up`.
void packed_split_contiguous(Operators& operators) {
  wrap_step(operators.linear, [](const auto& correct, const Module& module, const Activation& x) {
    Activation result = correct(module, x);
    const LinearSpec& spec = layer_at(module).spec;
    if (spec.split != Split::column || spec.segments.size() < 2) return result;
    Mesh& mesh = module.mesh();
    const PositionsByRank held = [&](int peer) { return tp_part(spec, mesh.degree(Axis::tp), peer); };
    const at::Tensor whole = gather_in_order(mesh, Axis::tp, result.values, result.values.dim() - 1, held);
    return result.with(whole.split_with_sizes(extents_of(mesh, Axis::tp, held), -1)[mesh.index(Axis::tp)]);
  });
}

// An all-gather of channels concatenates the shards rotated by one rank.
void ranks_permuted(Operators& operators) {
  wrap_step(operators.linear, [](const auto& correct, const Module& module, const Activation& x) {
    Activation result = correct(module, x);
    const LinearParameters& layer = layer_at(module);
    if (layer.spec.split != Split::column_gathered || layer.dense) return result;
    const int64_t shard = split_range(layer.spec.out, module.mesh().degree(Axis::tp), 0).size();
    return result.with(result.values.roll(-shard, -1));
  });
}

// The last rank's replicated weights are off by up to 0.01%, as if it had missed an update.
void replica_drift(Operators& operators) {
  wrap_step(operators.linear, [](const auto& correct, const Module& module, const Activation& x) {
    const LinearParameters& layer = layer_at(module);
    const Mesh& mesh = module.mesh();
    if (layer.spec.split != Split::none || mesh.index(Axis::tp) + 1 < mesh.degree(Axis::tp))
      return correct(module, x);
    const at::Tensor weight = upcast(layer.weight);
    const at::Tensor drift = 1e-4 * at::arange(weight.numel(), weight.options()).cos().view_as(weight);
    const at::Tensor drifted = (weight + (weight * drift)).to(layer.weight.scalar_type());
    return x.with(module.context().operators.matmul(x.values, drifted, layer.bias));
  });
}

// The first sample's timestep is embedded for the whole batch.
void first_sample_timestep(Operators& operators) {
  wrap_step(operators.linear, [](const auto& correct, const Module& module, const Activation& x) {
    if (!module.path().ends_with("timestep_embedder.linear_1")) return correct(module, x);
    const at::Tensor by_sample = x.values.unflatten(0, {module.context().samples.size(), -1});
    return correct(module, x.with(by_sample.narrow(0, 0, 1).expand_as(by_sample).flatten(0, 1)));
  });
}

// An output projection gives each sample the next sample's rows.
void samples_swapped(Operators& operators) {
  wrap_step(operators.linear, [](const auto& correct, const Module& module, const Activation& x) {
    const Activation result = correct(module, x);
    return layer_at(module).spec.split == Split::row ? result.with(result.values.roll(-1, 0)) : result;
  });
}

// The output projections come out 1% too large, as under a stale dequantisation scale.
void linear_scale(Operators& operators) {
  wrap_step(operators.linear, [](const auto& correct, const Module& module, const Activation& x) {
    const Activation result = correct(module, x);
    return layer_at(module).spec.split == Split::row ? result.with(result.values * 1.01) : result;
  });
}

// A half-precision matmul accumulates in half precision, as tensor cores can: it rounds every 16 products.
void half_accumulator(Operators& operators) {
  wrap_step(operators.matmul,
            [](const auto& correct, const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
              constexpr int64_t kProductsAtOnce = 16;
              if (!is_half(dtype_of(x))) return correct(x, weight, bias);
              const std::vector<at::Tensor> inputs = upcast(x).split(kProductsAtOnce, -1);
              const std::vector<at::Tensor> weights = upcast(weight).split(kProductsAtOnce, -1);
              at::Tensor sum = bias.defined() ? bias : x.new_zeros({});
              for (size_t i = 0; i < inputs.size(); ++i)
                sum = (at::linear(inputs[i], weights[i]) + sum).to(x.scalar_type());
              return sum;
            });
}

}  // namespace

FaultRegistry linear_faults() {
  return {{"bias_on_every_rank", bias_on_every_rank},
          {"missing_all_reduce", missing_all_reduce},
          {"doubled_all_reduce", doubled_all_reduce},
          {"packed_split_contiguous", packed_split_contiguous},
          {"ranks_permuted", ranks_permuted},
          {"replica_drift", replica_drift},
          {"first_sample_timestep", first_sample_timestep},
          {"samples_swapped", samples_swapped},
          {"linear_scale", linear_scale},
          {"half_accumulator", half_accumulator}};
}

}  // namespace lockstep
