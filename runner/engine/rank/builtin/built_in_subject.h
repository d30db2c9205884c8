#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <optional>
#include <string>

#include "cases/case.h"
#include "comm/run_group.h"
#include "layers/parameters.h"
#include "inputs/subject.h"

namespace lockstep {

// Builds a rank's built-in models. Neighbouring runs mostly need the same weights, so it keeps the last.
class BuiltInModels {
 public:
  explicit BuiltInModels(const Devices& devices) : devices_(&devices) {}

  // Collective over `team`.
  std::unique_ptr<Subject> load(const Case& test_case, const Cell& cell, Precision precision, RunGroup& team,
                                at::Device device);
  void drop_weights() { kept_.reset(); }

 private:
  const Devices* devices_;
  std::string kept_key_;
  std::shared_ptr<const Parameters> kept_;
};

}  // namespace lockstep
