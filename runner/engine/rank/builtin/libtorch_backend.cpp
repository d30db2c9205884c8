// The BuiltInBackend: builds and runs the built-in families with LibTorch.

#include <ATen/DeviceAccelerator.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/version.h>

#include <cstdio>

#include "layers/autocast.h"
#include "layers/forwards.h"
#include "layers/tensors.h"
#include "patches/nvrtc.h"
#include "patches/patches.h"
#include "plan/check_case.h"
#include "rank/backend.h"
#include "rank/builtin/built_in_target.h"
#include "rank/builtin/numerics.h"
#include "rank/builtin/operator_record.h"

namespace lockstep {
namespace {

Operators operators_for(const Numerics& numerics, const Patch& patch) {
  Operators operators;
  if (numerics.attention == Numerics::Attention::math) operators.attend = math_attention;
  const std::vector<std::string> faults = apply_patches(patch.built_in, operators);
  if (patch.autocast) use_autocast(operators, scalar_type_of(*patch.autocast));
  // Faults come last, so that they wrap the patched operators.
  for (const std::string& name : faults)
    TORCH_CHECK(inject_fault(name, operators), "no patch is called '", name, "'");
  return operators;
}

class BuiltInSubject final : public Subject {
 public:
  BuiltInSubject(Mesh mesh, std::shared_ptr<const Parameters> parameters, Operators operators,
                 Forward forward, const at::TensorOptions& options)
      : mesh_(std::move(mesh)),
        parameters_(std::move(parameters)),
        operators_(std::move(operators)),
        forward_(std::move(forward)),
        options_(options) {}

  ForwardReport forward(const Batch& batch, const ForwardOptions& options) override {
    const c10::InferenceMode inference;
    const auto modes = operators_.enter_modes(options_.device());
    const int64_t collectives_before = mesh_.collectives();
    std::optional<OperatorRecord> record;
    if (options.record_operators) record.emplace();
    ForwardContext context{
        mesh_,         *parameters_, operators_, options_.device(), options_.dtype().toScalarType(),
        batch.samples, options.taps};
    forward_(Module(context), Arguments(batch, context));
    return {.collectives = mesh_.collectives() - collectives_before,
            .operators = record ? record->hash() : 0,
            .axes_used = mesh_.axes_used()};
  }

 private:
  Mesh mesh_;
  std::shared_ptr<const Parameters> parameters_;
  Operators operators_;
  Forward forward_;
  at::TensorOptions options_;
};

class LibTorchBackend final : public BuiltInBackend {
 public:
  std::unique_ptr<Subject> load(const ModelRequest& request) override {
    const Case& test_case = request.test_case;
    const Preset& preset = test_case.presets.at(request.cell.preset);
    const at::Device device = use_device(request.gpus);
    apply_numerics(test_case.numerics, preset.stress.nan_fill.value_or(false));
    const c10::InferenceMode inference;
    Mesh mesh(request.cell.layout, request.group.rank(),
              [&](const std::vector<int>& members) -> Communicator& {
                return request.group.communicator(members, request.gpus);
              });
    load_weights(request, mesh, device);

    ConfigReader config(effective_config(test_case.model, preset), test_case.model.where);
    return std::make_unique<BuiltInSubject>(
        std::move(mesh), weights_,
        operators_for(test_case.numerics, test_case.patches.at(request.cell.patch)),
        forward_of(test_case.model.family.value)(config),
        at::device(device).dtype(scalar_type_of(request.precision.of(request.precision.rounded))));
  }

  std::unique_ptr<BenchmarkTarget> load_benchmark(const ModelRequest& request, Batch batch,
                                                  std::function<void()> barrier) override {
    const at::Device device = use_device(request.gpus);
    return built_in_target(load(request), std::move(batch), device, std::move(barrier));
  }

  WeightShapes weight_shapes(const ModelRequest& request) override {
    const Case& test_case = request.test_case;
    const Blueprint blueprint = blueprint_of(test_case, test_case.presets.at(request.cell.preset));
    WeightShapes shapes;
    for (const auto& [name, weight] : blueprint.weights)
      shapes[renamed(test_case.model.rename, name)] = weight.shape;
    return shapes;
  }

  bool taps_run_operators() const override { return false; }

  void drop_weights() override {
    weights_.reset();
    release_unused_memory();
  }

  void release_unused_memory() override {
    // Before LibTorch 2.10, this call links only in a CUDA build. A full allocator still frees its cache.
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
    try {
      if (has_used_gpu_) at::accelerator::emptyCache();
    } catch (const c10::Error& error) {
      // It repeats an earlier kernel's error, which must not replace the run's own.
      std::fprintf(stderr, "cannot free GPU memory: %s\n", error.what_without_backtrace());
    }
#endif
  }

  bool has_used_gpu() const override { return has_used_gpu_; }

  bool has_cuda() const override { return at::hasCUDA(); }

  FailureCause cause_of(const std::exception& error) const override {
    if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) return FailureCause::gpu_memory;
    // LibTorch has no exception types for these failures. This is the only place that reads its messages.
    const std::string_view message = error.what();
    const auto says = [&](std::string_view text) { return message.find(text) != std::string_view::npos; };
    if (says("DefaultCPUAllocator: ")) return FailureCause::host_memory;
    const bool is_gpu = says("CUDA error: out of memory") || says("CUBLAS_STATUS_ALLOC_FAILED");
    return is_gpu ? FailureCause::gpu_memory : FailureCause::other;
  }

  std::string check_matmul(const Devices* gpus) override {
    const at::Tensor whole = (at::arange(int64_t{64} * 64) % 5).view({64, 64});
    const at::Tensor real = whole.to(use_device(gpus), at::kFloat);
    const bool is_right = at::linear(real, real).to(at::kCPU, at::kLong).equal(at::mm(whole, whole.t()));
    return is_right ? "" : "wrong values in float32";
  }

 private:
  at::Device use_device(const Devices* gpus) {
    if (gpus == nullptr) return at::kCPU;
    const at::Device device(at::kCUDA, static_cast<at::DeviceIndex>(gpus->gpu()->index));
    if (has_used_gpu_) return device;
    if (!at::hasCUDA())
      throw std::runtime_error("LibTorch's CUDA runtime cannot use this driver; try --device cpu");
    // Loads NVRTC and its builtins, which cuDNN and LibTorch open by bare name. `import torch` does the same.
    has_nvrtc();
    at::globalContext().lazyInitDevice(at::kCUDA);
    at::accelerator::setDeviceIndex(device.index());
    // The communicators order their work against this stream.
    at::accelerator::setCurrentStream(c10::Stream(c10::Stream::DEFAULT, device));
    has_used_gpu_ = true;
    return device;
  }

  // Consecutive runs usually need the same weights, so the last set is cached.
  void load_weights(const ModelRequest& request, const Mesh& mesh, at::Device device) {
    const Case& test_case = request.test_case;
    const Cell& cell = request.cell;
    Parameters::Options options{request.precision, device};
    options.scale = test_case.presets.at(cell.preset).stress.weight_scale.value_or(1);
    for (const auto& glob : test_case.patches.at(cell.patch).dense) options.dense.push_back(glob.value);
    const std::string key =
        fmt::format("{}\n{}\n{} {} {} {} {}/{} {}", test_case.name, cell.preset, cell.seed,
                    name_of(request.precision.rounded), request.precision.widen, device.str(),
                    mesh.index(Axis::tp), mesh.degree(Axis::tp), options.dense);
    if (weights_ && key == weights_key_) return;
    // Free the old weights first, so that two sets are never in memory together.
    weights_.reset();
    const Blueprint blueprint = blueprint_of(test_case, test_case.presets.at(cell.preset));
    std::vector<std::string> names;
    names.reserve(blueprint.weights.size());
    for (const auto& entry : blueprint.weights) names.push_back(entry.first);
    weights_ = std::make_shared<const Parameters>(blueprint, *open_weights(test_case.model, cell.seed, names),
                                                  mesh, options);
    weights_key_ = key;
  }

  bool has_used_gpu_ = false;
  std::string weights_key_;
  std::shared_ptr<const Parameters> weights_;
};

}  // namespace

BuiltInBackend* lockstep_new_built_in_backend() { return new LibTorchBackend(); }

}  // namespace lockstep
