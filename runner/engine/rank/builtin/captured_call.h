#pragma once

#include <ATen/ATen.h>
#include <ATen/ThreadLocalState.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "inputs/subject.h"
#include "layers/call.h"
#include "perf/benchmark_target.h"

namespace lockstep {

// A call of a built-in model, or of one of its modules, that is made again and again.
class CapturedCall {
 public:
  // Runs the call, and gives its taps to a sink, which may be null.
  using Run = std::function<void(TapSink*)>;

  virtual ~CapturedCall() = default;

  // The tensors that it will be given. They are copied to the host.
  virtual std::vector<Array> inputs() = 0;
  virtual std::vector<Shape> input_shapes() = 0;
  // `values` have those shapes. Each takes the type and layout of the tensor whose place it takes.
  virtual void substitute(const std::vector<Array>& values) = 0;
  // Calls `use` with fresh inputs in place, and with this thread as the call's forward had it.
  virtual void prepare(const std::function<void(const Run&)>& use) = 0;
};

std::unique_ptr<CapturedCall> hold_forward(Subject& subject, Batch batch);
// To be called from within the forward, whose subject must outlive the result.
std::unique_ptr<CapturedCall> hold_module(const Module& module, std::unique_ptr<KeptCall> call);

}  // namespace lockstep
