#pragma once

#include <memory>

#include "rank/backend.h"

namespace lockstep {

// Why this installation cannot run built-in families, or "" if it can.
std::string why_no_built_in_backend();
inline bool has_built_in_backend() { return why_no_built_in_backend().empty(); }
// Throws that reason as an InputError.
void require_built_in_backend();
// Loads LibTorch on the first call. Throws InputError if there is no such back end, or it cannot be loaded.
BuiltInBackend& built_in_backend();
// Null until built_in_backend() has been called.
BuiltInBackend* loaded_built_in_backend();
// Frees the weights that the built-in back end has cached, if it is loaded.
void drop_built_in_weights();

FailureCause failure_cause_of(const std::exception& error);

// Chooses the back end for a case. Each instance starts its own Python workers.
class Backends {
 public:
  Backends() : Backends(std::vector<int>()) {}
  // `neighbours` are the processes of this host's ranks, with which a Python model's weights are shared.
  explicit Backends(std::vector<int> neighbours);
  void drop_weights();
  ModelBackend& of(const Case& test_case);

 private:
  std::unique_ptr<ModelBackend> python_;
};

}  // namespace lockstep
