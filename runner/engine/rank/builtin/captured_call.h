#pragma once

#include <ATen/ATen.h>
#include <ATen/ThreadLocalState.h>

#include <functional>
#include <memory>
#include <vector>

#include "inputs/subject.h"
#include "layers/call.h"
#include "perf/benchmark_target.h"

namespace lockstep {

// A call of a built-in model, or of one of its modules, that can be repeated.
class CapturedCall {
 public:
  // Runs the call and sends its taps to the sink, which may be null.
  using Run = std::function<void(TapSink*)>;

  virtual ~CapturedCall() = default;

  // Host copies of the call's input tensors.
  virtual std::vector<Array> inputs() = 0;
  virtual std::vector<Shape> input_shapes() = 0;
  // Replaces the inputs with `values` of the same shapes, converted to the original dtypes and strides.
  virtual void substitute(const std::vector<Array>& values) = 0;
  // Sets up fresh inputs and the forward's thread state, and then calls `use`.
  virtual void prepare(const std::function<void(const Run&)>& use) = 0;
};

std::unique_ptr<CapturedCall> capture_forward(Subject& subject, Batch batch);
// To be called from within the forward, whose subject must outlive the result.
std::unique_ptr<CapturedCall> capture_module(const Module& module, std::unique_ptr<KeptCall> call);

}  // namespace lockstep
