#include "rank/patch_effect.h"

#include <fmt/format.h>

#include <algorithm>

#include "cases/fault_list.h"
#include "cases/patch_precision.h"
#include "pyworker/heartbeat.h"

namespace lockstep {
namespace {

// Collective. Runs a batch without taps, and records its operators.
ForwardReport record_batch(Subject& subject, const Model& model, int64_t index, RunGroup& group) {
  Heartbeat heartbeat(group);
  const ForwardReport report = model.forward(subject, group.rank(), model.batch(index), {&heartbeat, true});
  heartbeat.finish();
  return report;
}

}  // namespace

// Injected faults are exempt, because they change only values, and so is compiling, because the Python worker
// checks that compiled code ran.
bool must_show_effect(const Model& model) {
  const Patch& patch = model.test_case->patches.at(model.cell.patch);
  const bool only_faults =
      !patch.built_in.empty() && patch.dense.empty() &&
      std::ranges::all_of(patch.built_in, [](const auto& name) { return name.starts_with(kFaultPrefix); });
  return model.cell.patch != kNoPatch && !patch.unverifiable && !only_faults && patch.compile.empty();
}

std::string why_patch_has_no_effect(const Model& model, std::vector<ForwardReport> patched, RunGroup& group) {
  if (model.backend->taps_run_operators()) {
    const std::unique_ptr<Subject> subject = model.load(group);
    for (int64_t i = 0; i < model.batch_count(); ++i) patched[i] = record_batch(*subject, model, i, group);
  }
  Model control = model;
  control.cell.patch = control_patch(*model.test_case, model.cell.patch);
  const std::unique_ptr<Subject> subject = control.load(group);
  for (int64_t i = 0; i < model.batch_count(); ++i) {
    const ForwardReport plain = record_batch(*subject, control, i, group);
    if (on_any_rank(group, plain.operators != patched[i].operators || plain.values != patched[i].values))
      return "";
  }
  return fmt::format("the patch '{}' changed nothing: the same operators ran on the same shapes as {}{}",
                     model.cell.patch,
                     control.cell.patch == kNoPatch ? "without it" : "under its autocast alone",
                     model.test_case->model.is_python() ? ", with the same weights and result" : "");
}

}  // namespace lockstep
