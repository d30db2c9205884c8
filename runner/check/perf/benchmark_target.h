#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/placement.h"
#include "inputs/inputs.h"

namespace lockstep {

// What one call of a module returned, named as its taps are.
using Outputs = std::vector<TapPiece>;

// A module's first call in a forward. The model itself is called `output`, as its tap is.
struct ModuleCall {
  std::string name;
  // The tensors among its arguments, in order.
  std::vector<Array> inputs;
  Outputs outputs;
};

// Above the level at the start of a call.
struct GpuPeaks {
  int64_t allocated = 0;
  int64_t reserved = 0;
};

// The outputs of `module`, whose placements are not known.
Outputs named_outputs(const std::string& module, const std::vector<Array>& values);
std::vector<Shape> input_shapes(const ModuleCall& call);
// Why a model that gives a module tensors of the shapes `own` cannot replay `call`, or "".
std::string why_inputs_differ(const ModuleCall& call, const std::vector<Shape>& own);

// The prefixes of the ranges that a recording has besides PyTorch's own.
inline constexpr std::string_view kModuleRange = "module:";
inline constexpr std::string_view kCollectiveRange = "collective:";

// A loaded model and one batch of inputs, under measurement. It judges nothing.
class BenchmarkTarget {
 public:
  struct Recording {
    // Where PyTorch's profiler saves it.
    std::filesystem::path file;
    bool kernels = false;
    // Ranges around modules and collectives, or else allocations.
    bool ranges = false;
  };

  virtual ~BenchmarkTarget() = default;

  // Each runs a forward. Both list modules in the order in which they are entered.
  virtual std::vector<std::string> list_modules() = 0;
  virtual std::vector<ModuleCall> capture(const std::vector<std::string>& modules) = 0;

  // Gets ready to call one module alone on the inputs of `calls[index]`, each in the dtype and layout that
  // this model's own forward gives it. Returns why it cannot, or "".
  virtual std::string hold(const std::vector<ModuleCall>& calls, size_t index) = 0;
  // The same for the whole model, on its own inputs.
  virtual void hold_model() = 0;

  // Each calls what is held once, on fresh copies of its inputs.
  virtual Outputs replay() = 0;
  virtual double seconds() = 0;
  // Only on a GPU. Nothing if LibTorch does not tell.
  virtual std::optional<GpuPeaks> gpu_peaks() = 0;
  virtual void record(const Recording& recording) = 0;
  // Between cudaProfilerStart and cudaProfilerStop on a GPU, in an NVTX range of this name.
  virtual Outputs bracket(const std::string& range) = 0;

  // The time of one size×size matmul on the model's device: the best of a few, with the case's numerics.
  // Collective; a size of 0 does nothing.
  virtual double matmul_seconds(int64_t size, DType dtype) = 0;
  // Which of its inputs the last replay() changed. No built-in patch changes any.
  virtual std::vector<int64_t> overwritten_inputs() const { return {}; }

  // What runs the model, if that is not this program.
  virtual Json about() const { return {}; }
};

enum class Side : uint8_t { baseline, candidate };

inline std::string name_of(Side side) { return side == Side::baseline ? "baseline" : "candidate"; }

// What a measurement needs of the rank that it runs on.
struct Workbench {
  // At most one of each side lives at a time.
  std::function<std::unique_ptr<BenchmarkTarget>(Side, const std::string& patch, Precision)> load;
  // Says what is being done. Each step has the case's `timeout`.
  std::function<void(const std::string&)> step;
  bool on_gpu = false;
  std::filesystem::path scratch;
};

}  // namespace lockstep
