#pragma once

#include <memory>

#include "pyworker/python_subject.h"
#include "rank/builtin/built_in_subject.h"

namespace lockstep {

// A rank's subjects of either kind. All but drop_weights() are collective over `team`.
class Models {
 public:
  explicit Models(const Devices& devices) : built_in_(devices) {}

  std::unique_ptr<Subject> load(const Case& test_case, const Cell& cell, Precision precision, RunGroup& team,
                                at::Device device);
  // Random weights are drawn by name, so two implementations get the same ones only if their names agree.
  // Throws std::runtime_error if they don't. `reference` is from reference_case().
  void check_weights_match(const Case& subject, const Case& reference, const Cell& cell, RunGroup& team,
                           at::Device device);
  void drop_weights() { built_in_.drop_weights(); }

 private:
  WeightShapes weight_shapes(const Case& test_case, const Cell& cell, RunGroup& team, at::Device device);

  BuiltInModels built_in_;
  PythonModels python_;
};

}  // namespace lockstep
