#pragma once

#include <memory>

#include "rank/backend.h"

namespace lockstep {

// Whether this installation can run built-in families.
bool has_built_in_backend();
// Loads LibTorch on the first call. Throws InputError if there is no such back end, or it cannot be loaded.
BuiltInBackend& built_in_backend();
// Null before that call.
BuiltInBackend* loaded_built_in_backend();

FailureCause failure_cause_of(const std::exception& error);

// Chooses the back end for a case. Each object has Python processes of its own.
class Backends {
 public:
  Backends();
  ModelBackend& of(const Case& test_case);

  // Throws InputError unless all of `cases` can be run here. If they all need LibTorch, it is loaded now, so
  // that the ranks do that side by side.
  static void prepare(const std::vector<Case>& cases);

 private:
  std::unique_ptr<ModelBackend> python_;
};

}  // namespace lockstep
