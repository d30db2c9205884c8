#include "layers/parameters.h"

#include <optional>

#include "core/glob.h"
#include "layers/tensors.h"
#include "os/heap.h"

namespace lockstep {

std::vector<Range> tp_part(const LinearSpec& spec, int degree, int index) {
  const int64_t extent = spec.split == Split::row ? spec.in : spec.out;
  return split_segments(spec.segments.empty() ? std::vector{extent} : spec.segments, degree, index);
}

Parameters::Parameters(const Blueprint& blueprint, const WeightSource& source, const Mesh& mesh,
                       const Options& options) {
  const auto load = [&](const std::string& name, const std::optional<Shard>& shard) {
    const WeightSpec& spec = blueprint.weights.at(name);
    const DType rounded = spec.float32 ? DType::float32 : options.precision.rounded;
    at::Tensor weight = to_tensor(source.read(name, spec.shape, rounded, shard), options.device);
    if (options.scale != 1) weight = weight * options.scale;
    note_heap_turnover(weight.nbytes());
    // Copy into aligned LibTorch memory. BLAS picks its kernels by alignment, and kernels round differently.
    return weight.to(scalar_type_of(options.precision.of(rounded)), false, options.device.is_cpu());
  };

  for (const auto& [path, spec] : blueprint.linears) {
    LinearParameters& linear = linears_[path];
    linear.spec = spec;
    linear.dense = any_glob_matches(options.dense, path);
    std::optional<Shard> shard;
    const bool by_inputs = spec.split == Split::row;
    if (spec.split != Split::none && !linear.dense && mesh.degree(Axis::tp) > 1) {
      shard = {by_inputs ? 1 : 0, by_inputs ? spec.in : spec.out,
               tp_part(spec, mesh.degree(Axis::tp), mesh.index(Axis::tp))};
    }
    linear.weight = load(path + ".weight", shard);
    if (spec.bias) linear.bias = load(path + ".bias", by_inputs ? std::nullopt : shard);
  }
  for (const auto& [name, spec] : blueprint.weights) {
    if (!linears_.contains(name.substr(0, name.rfind('.')))) others_[name] = load(name, std::nullopt);
  }
}

const LinearParameters& Parameters::linear(const std::string& path) const {
  const auto found = linears_.find(path);
  TORCH_CHECK(found != linears_.end(), "the blueprint has no linear '", path, "'");
  return found->second;
}

at::Tensor Parameters::find(const std::string& name) const {
  const auto found = others_.find(name);
  return found == others_.end() ? at::Tensor() : found->second;
}

}  // namespace lockstep
