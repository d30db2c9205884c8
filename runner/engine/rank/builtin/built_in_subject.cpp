#include "rank/builtin/built_in_subject.h"

#include <c10/core/InferenceMode.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rank/builtin/operator_record.h"
#include "patches/faults.h"
#include "layers/autocast.h"
#include "patches/patches.h"
#include "layers/tensors.h"
#include "layers/forwards.h"
#include "plan/check_case.h"

namespace lockstep {
namespace {

Operators operators_for(const Numerics& numerics, const Patch& patch) {
  Operators operators;
  if (numerics.attention == Numerics::Attention::math) operators.attend = math_attention;
  const std::vector<std::string> faults = apply_patches(patch.built_in, operators);
  if (patch.autocast) use_autocast(operators, scalar_type_of(*patch.autocast));
  // Faults come last, so that they wrap whatever the patches put in place.
  for (const std::string& name : faults)
    TORCH_CHECK(plant_fault(name, operators), "no patch is called '", name, "'");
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
    return {mesh_.collectives() - collectives_before, record ? record->hash() : 0};
  }

 private:
  Mesh mesh_;
  std::shared_ptr<const Parameters> parameters_;
  Operators operators_;
  Forward forward_;
  at::TensorOptions options_;
};

}  // namespace

std::unique_ptr<Subject> BuiltInModels::load(const Case& test_case, const Cell& cell, Precision precision,
                                             RunGroup& team, at::Device device) {
  const c10::InferenceMode inference;
  Mesh mesh(cell.layout, team.rank(), [&](const std::vector<int>& members) -> Communicator& {
    return team.communicator(members, device.is_cpu() ? nullptr : devices_);
  });
  const Preset& preset = test_case.presets.at(cell.preset);
  const Patch& patch = test_case.patches.at(cell.patch);

  Parameters::Options options{precision, device};
  for (const auto& glob : patch.dense) options.dense.push_back(glob.value);
  const std::string key = fmt::format("{}\n{}\n{} {} {} {} {}/{} {}", test_case.name, cell.preset, cell.seed,
                                      name_of(precision.rounded), precision.widen, device.str(),
                                      mesh.index(Axis::tp), mesh.degree(Axis::tp), options.dense);
  if (!kept_ || key != kept_key_) {
    // The old weights go first, so that two sets are never in memory together.
    kept_.reset();
    kept_ = std::make_shared<const Parameters>(blueprint_of(test_case, preset),
                                               *open_weights(test_case.model, cell.seed), mesh, options);
    kept_key_ = key;
  }

  ConfigReader config(effective_config(test_case.model, preset), test_case.model.where);
  return std::make_unique<BuiltInSubject>(
      std::move(mesh), kept_, operators_for(test_case.numerics, patch),
      forward_of(test_case.model.family.value)(config),
      at::device(device).dtype(scalar_type_of(precision.of(precision.rounded))));
}

}  // namespace lockstep
