#include "rank/out_of_memory.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <new>

namespace lockstep {
namespace {

enum class Memory : uint8_t { host, gpu };

// Only LibTorch's GPU allocator has an exception of its own; the others are known by their words.
std::optional<Memory> exhausted_by(const std::exception& error) {
  const std::string_view message = error.what();
  const auto says = [&](std::string_view words) { return message.find(words) != std::string_view::npos; };
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr || says("DefaultCPUAllocator: "))
    return Memory::host;
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr || says("CUDA error: out of memory") ||
      says("CUBLAS_STATUS_ALLOC_FAILED")) {
    return Memory::gpu;
  }
  return std::nullopt;
}

std::string remedies(Memory memory, const Run& run) {
  if (run.role == Role::variant) {
    return fmt::format("{}a layout with more ranks (tp divides the weights, ulysses and ring the tokens)",
                       run.cell.batch > 1 ? "a smaller batch, " : "");
  }
  std::string text = memory == Memory::gpu ? "`reference: {device: cpu}`, " : "";
  text += "`reference: {layout: {tp: N}}`";
  if (run.role == Role::oracle) text += ", a `check.rule` that needs no oracle";
  return text;
}

}  // namespace

std::optional<std::string> out_of_memory_advice(const std::exception& error, const Run& run) {
  const std::optional<Memory> memory = exhausted_by(error);
  if (!memory) return std::nullopt;
  return fmt::format("out of {} memory; try {} or fewer layers or tokens",
                     *memory == Memory::gpu ? "GPU" : "host", remedies(*memory, run));
}

}  // namespace lockstep
