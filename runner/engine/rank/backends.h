#pragma once

#include <memory>

#include "rank/backend.h"

namespace lockstep {

// Whether this installation can run built-in families.
bool has_built_in_backend();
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
  Backends();
  ModelBackend& of(const Case& test_case);

  // Throws InputError unless all of `cases` can be run here. If they all need LibTorch, it is loaded now, so
  // that all ranks load it in parallel.
  static void prepare(const std::vector<Case>& cases);

 private:
  std::unique_ptr<ModelBackend> python_;
};

}  // namespace lockstep
