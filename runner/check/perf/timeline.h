// Parses the trace that PyTorch's profiler saves into a tree of timed spans.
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
    // These two run on the GPU. A transfer is a copy or a fill.
    kernel,
    transfer,
  };

  Kind kind = Kind::operation;
  std::string name;
  // In microseconds. The timeline's first span starts at 0.
  double start = 0;
  double duration = 0;
  // The thread, or the stream on a GPU.
  int64_t track = 0;
  // One item per argument of an operation: the tensor's shape, the type, and a non-tensor's value as text.
  Json shapes = Json::array();
  Json types = Json::array();
  Json values = Json::array();
  // The index of the enclosing span, or of the operation that launched a GPU span. Parents come first.
  std::optional<size_t> parent;

  bool is_on_gpu() const { return kind == Kind::kernel || kind == Kind::transfer; }
};

// One profiled call, from this process or from a Python worker.
struct Timeline {
  std::vector<Span> spans;
  // The peak memory of the tensors that were allocated during the call.
  int64_t peak_host_bytes = 0;
  int64_t peak_gpu_bytes = 0;

  // Counts the operators that the model called directly, without nested ones.
  int64_t operator_calls() const;
  int64_t kernel_launches() const;
  // A sorted list of every operator with its shapes and types, and of every kernel.
  std::vector<std::string> signature() const;
};

Timeline timeline_of(const Json& trace);
// Throws std::runtime_error.
Timeline read_timeline(const std::filesystem::path& file);

// Reasons why a GPU metric is null.
inline constexpr const char* kNoKernelsSeen =
    "PyTorch's profiler saw no kernel: either none ran, or CUPTI is missing, forbidden or in use";
inline constexpr const char* kOnlyOnCuda = "it exists only on CUDA";

}  // namespace lockstep
