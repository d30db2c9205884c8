#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cases/case.h"
#include "comm/devices.h"
#include "comm/run_group.h"
#include "compare/stored_taps.h"
#include "core/failure_cause.h"
#include "inputs/subject.h"
#include "perf/benchmark_target.h"
#include "pyworker/python_weights.h"

namespace lockstep {

// Which model to build, and where.
struct ModelRequest {
  const Case& test_case;
  const Cell& cell;
  Precision precision;
  RunGroup& group;
  // Null to run on the CPU.
  const Devices* gpus = nullptr;
  // For a script; see make_script_subject().
  const RunNotes* reference = nullptr;
};

// Runs one kind of model: Python models, or the built-in families. A method that takes a request is
// collective over the request's group.
class ModelBackend {
 public:
  virtual ~ModelBackend() = default;

  virtual std::unique_ptr<Subject> load(const ModelRequest& request) = 0;
  // `barrier` returns on all ranks of the group at about the same moment.
  virtual std::unique_ptr<BenchmarkTarget> load_benchmark(const ModelRequest& request, Batch batch,
                                                          std::function<void()> barrier) = 0;
  virtual WeightShapes weight_shapes(const ModelRequest& request) = 0;
  // Frees the weights that are kept for the next run, and any unused memory.
  virtual void drop_weights() = 0;
  // True if copying taps runs operators too. The model's operators are then recorded in a pass without taps.
  virtual bool taps_run_operators() const = 0;
};

// The back end that uses LibTorch. Its code is in rank/builtin/, and is built as a plugin, so that a rank
// which runs only Python models never loads LibTorch.
class BuiltInBackend : public ModelBackend {
 public:
  // Returns what LibTorch's allocator has cached to the GPU, for NCCL, Python workers and other ranks to use.
  virtual void release_unused_memory() = 0;
  virtual bool has_used_gpu() const = 0;
  // False if LibTorch's CUDA runtime cannot use this machine's driver.
  virtual bool has_cuda() const = 0;
  virtual FailureCause cause_of(const std::exception& error) const = 0;
  // Tests a matmul on the device. Returns what was wrong with its result, or "".
  virtual std::string check_matmul(const Devices* gpus) = 0;
};

// The plugin's entry point. A program that has a family of its own links it directly.
extern "C" BuiltInBackend* lockstep_new_built_in_backend();

}  // namespace lockstep
