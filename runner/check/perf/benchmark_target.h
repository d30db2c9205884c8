// The interface through which `lockstep gate` and `lockstep profile` run a model, whether built-in or Python.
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

// The results of one module call, named like its taps.
using Outputs = std::vector<TapPiece>;

// A module's first call in a forward. The whole model is named `output`, like its tap.
struct ModuleCall {
  std::string name;
  // The tensors among the arguments, in order.
  std::vector<Array> inputs;
  Outputs outputs;
};

// Peak GPU memory during a call, in bytes above the level at its start.
struct GpuPeaks {
  int64_t allocated = 0;
  int64_t reserved = 0;
};

// Names `values` as the outputs of `module`. Their placements stay unknown.
Outputs named_outputs(const std::string& module, const std::vector<Array>& values);
std::vector<Shape> input_shapes(const ModuleCall& call);
// Returns why a model that passes the shapes `own` to the module cannot replay `call`, or "" if it can.
std::string why_inputs_differ(const ModuleCall& call, const std::vector<Shape>& own);

// Name prefixes of the profiler ranges that lockstep adds.
inline constexpr std::string_view kModuleRange = "module:";
inline constexpr std::string_view kCollectiveRange = "collective:";

// Describes the result of a Python module's last replay.
struct ResultParts {
  // Where in the result each output is.
  std::vector<std::string> paths;
  // The names of the parts that are not among the outputs, such as NumPy arrays.
  std::vector<std::string> left_out;
};

// A loaded model with one batch of inputs. It only measures, and the caller judges the results.
class BenchmarkTarget {
 public:
  struct Recording {
    // The file to which PyTorch's profiler saves its trace.
    std::filesystem::path file;
    bool kernels = false;
    // True records ranges around modules and collectives. False records allocations instead.
    bool ranges = false;
  };

  virtual ~BenchmarkTarget() = default;

  // Both run a forward, and list the modules in the order in which it enters them.
  virtual std::vector<std::string> list_modules() = 0;
  virtual std::vector<ModuleCall> capture(const std::vector<std::string>& modules) = 0;

  // Selects the module of `calls[index]` for the methods below. Its captured inputs are converted to the
  // dtypes and strides that this model's forward uses. Returns why that is impossible, or "" on success.
  virtual std::string select_call(const std::vector<ModuleCall>& calls, size_t index) = 0;
  // Selects the whole model, with its own inputs.
  virtual void select_model() = 0;
  // Gives the selected whole model other inputs: `batch`, or what its inputs function makes from `seed`. A
  // built-in family keeps nothing between requests, so its inputs may stay.
  virtual void select_request(const Batch& /*batch*/, int64_t /*seed*/) {}

  // Each of these runs the selected call once, on fresh copies of its inputs.
  virtual Outputs replay() = 0;
  virtual double seconds() = 0;
  // GPU only. Returns nothing if LibTorch does not report the peaks.
  virtual std::optional<GpuPeaks> gpu_peaks() = 0;
  virtual void record(const Recording& recording) = 0;
  // On a GPU, the call runs in an NVTX range of this name, between cudaProfilerStart and cudaProfilerStop.
  virtual Outputs run_for_nsight(const std::string& range) = 0;

  // Times a size×size matmul on the model's device with the case's numerics, and returns the fastest of a
  // few. Collective. A size of 0 does nothing.
  virtual double matmul_seconds(int64_t size, DType dtype) = 0;
  // The indices of the inputs that the last replay() modified. Built-in patches never modify inputs.
  virtual std::vector<int64_t> overwritten_inputs() const { return {}; }
  virtual ResultParts result_parts() const { return {}; }

  // Describes the process that runs the model, if it is not this one.
  virtual Json about() const { return {}; }
};

enum class Side : uint8_t { baseline, candidate };

inline std::string name_of(Side side) { return side == Side::baseline ? "baseline" : "candidate"; }

// The services that a measurement needs from the rank that it runs on.
struct BenchmarkContext {
  // Loads a model. At most one target per side exists at a time.
  std::function<std::unique_ptr<BenchmarkTarget>(Side, const std::string& patch, Precision)> load;
  // Reports the start of a step. The case's `timeout` applies to each step separately.
  std::function<void(const std::string&)> step;
  bool on_gpu = false;
  std::filesystem::path scratch;
  // Makes the first batch's inputs from another seed.
  std::function<Batch(int64_t seed)> batch_for;
};

}  // namespace lockstep
