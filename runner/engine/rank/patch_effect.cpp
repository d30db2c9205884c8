#include "rank/patch_effect.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/fault_list.h"
#include "cases/patch_precision.h"
#include "inputs/random.h"
#include "pyworker/heartbeat.h"

namespace lockstep {
namespace {

// Collective. Runs a batch without taps, and records its operators.
ForwardReport record_batch(Subject& subject, const Model& model, int64_t index, RunGroup& group) {
  Heartbeat heartbeat(group);
  ForwardOptions options{&heartbeat, true};
  // A patch may change nothing but the backward.
  options.backward.runs = true;
  options.backward.output_gradient = [](const TapPiece& output) {
    const Array noise(is_complex(output.values.dtype()) ? DType::complex64 : DType::float32,
                      output.values.shape());
    RandomStream(0, output.name, 0).normal(0, 0, 1, noise.as<float>());
    return noise;
  };
  const ForwardReport report = model.forward(subject, group.rank(), model.batch(index), options);
  heartbeat.finish();
  return report;
}

// Collective. A patch that caches something runs other operators only from its second request on.
ForwardReport record_second_request(const Model& model, RunGroup& group) {
  const std::unique_ptr<Subject> subject = model.load(group);
  record_batch(*subject, model, 0, group);
  return record_batch(*subject, model, 0, group);
}

// Collective.
bool differ(const ForwardReport& plain, const ForwardReport& patched, RunGroup& group) {
  return on_any_rank(group, plain.operators != patched.operators || plain.values != patched.values);
}

}  // namespace

// Injected faults are exempt, because they change only values, and so is compiling, because the Python worker
// checks that compiled code ran. An approximate patch has a stricter check of its own.
bool must_show_effect(const Model& model) {
  const Patch& patch = model.test_case->patches.at(model.cell.patch);
  const bool only_faults =
      !patch.built_in.empty() && patch.dense.empty() &&
      std::ranges::all_of(patch.built_in, [](const auto& name) { return name.starts_with(kFaultPrefix); });
  return model.cell.patch != kNoPatch && !patch.unverifiable && !only_faults && patch.compile.empty() &&
         !patch.approximate;
}

std::string why_patch_has_no_effect(Model model, std::vector<ForwardReport> patched, RunGroup& group) {
  model.steps = nullptr;
  if (model.backend->taps_run_operators()) {
    const std::unique_ptr<Subject> subject = model.load(group);
    for (int64_t i = 0; i < model.batch_count(); ++i) patched[i] = record_batch(*subject, model, i, group);
  }
  Model control = model;
  control.cell.patch = control_patch(*model.test_case, model.cell.patch);
  std::unique_ptr<Subject> subject = control.load(group);
  for (int64_t i = 0; i < model.batch_count(); ++i) {
    if (differ(record_batch(*subject, control, i, group), patched[i], group)) return "";
  }
  subject.reset();
  if (model.test_case->model.is_python() && !model.test_case->model.is_script()) {
    const ForwardReport plain = record_second_request(control, group);
    if (differ(plain, record_second_request(model, group), group)) return "";
  }
  return fmt::format("the patch '{}' changed nothing: the same operators ran on the same shapes as {}{}",
                     model.cell.patch,
                     control.cell.patch == kNoPatch ? "without it" : "under its autocast alone",
                     model.test_case->model.is_python() ? ", with the same weights and result" : "");
}

}  // namespace lockstep
