#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"

namespace lockstep {

struct Span {
  enum class Kind : uint8_t {
    operation,
    module,
    collective,
    // These two ran on the GPU. A transfer is a copy or a fill.
    kernel,
    transfer,
  };

  Kind kind = Kind::operation;
  std::string name;
  // Microseconds, from the timeline's first span.
  double start = 0;
  double duration = 0;
  // A thread, or on the GPU a stream.
  int64_t track = 0;
  // For each argument of an operation: a tensor's shape, its type, and as text the value of any other.
  Json shapes = Json::array();
  Json types = Json::array();
  Json values = Json::array();
  // The span around it, or the operation that started it on the GPU. It comes earlier in the timeline.
  std::optional<size_t> parent;

  bool is_on_gpu() const { return kind == Kind::kernel || kind == Kind::transfer; }
};

// One call as PyTorch's profiler saw it, whether in this process or in a Python worker.
struct Timeline {
  std::vector<Span> spans;
  // The most that the tensors made during the call held at once.
  int64_t peak_host_bytes = 0;
  int64_t peak_gpu_bytes = 0;

  // Those that the model asked for, without the ones that they call in turn.
  int64_t operator_calls() const;
  int64_t kernel_launches() const;
  // Every operator with its shapes and types, and every kernel, sorted.
  std::vector<std::string> signature() const;
};

// From a trace as the profiler saves it.
Timeline timeline_of(const Json& trace);
// Throws std::runtime_error.
Timeline read_timeline(const std::filesystem::path& file);

// Why a figure is null on a GPU.
inline constexpr const char* kNoKernelsSeen =
    "PyTorch's profiler saw no kernel: either none ran, or CUPTI is missing, forbidden or in use";
inline constexpr const char* kOnlyOnCuda = "it exists only on CUDA";

}  // namespace lockstep
