#include "rank/out_of_memory.h"

#include <fmt/format.h>

namespace lockstep {
namespace {

std::string remedies(FailureCause cause, const Run& run) {
  if (run.role == Role::variant) {
    return fmt::format("{}a layout with more ranks (tp divides the weights, ulysses and ring the tokens)",
                       run.cell.batch > 1 ? "a smaller batch, " : "");
  }
  std::string text = cause == FailureCause::gpu_memory ? "`reference: {device: cpu}`, " : "";
  text += "`reference: {layout: {tp: N}}`";
  if (run.role == Role::oracle) text += ", `check.noise: jitter`, which needs no oracle,";
  return text;
}

}  // namespace

std::optional<std::string> out_of_memory_advice(FailureCause cause, const Run& run) {
  if (cause != FailureCause::host_memory && cause != FailureCause::gpu_memory) return std::nullopt;
  return fmt::format("out of {} memory; try {} or fewer layers or tokens",
                     cause == FailureCause::gpu_memory ? "GPU" : "host", remedies(cause, run));
}

}  // namespace lockstep
