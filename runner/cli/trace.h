#pragma once

#include <string>

#include "report/trace.h"

namespace lockstep {

struct TraceOptions {
  std::string run_folder;
  // An id, or a glob or a part of one that matches no other.
  std::string id;
  TraceSelection selection;
  bool json = false;
};

// Prints one combination tap by tap and returns 0, whatever its status. Throws InputError.
int trace(const TraceOptions& options);

}  // namespace lockstep
