#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// The current position of this process, which a watchdog thread reports when a run hangs. The functions below
// are thread-safe.
struct ProgressMarker {
  // The module that returned last, or a stage such as "loading".
  std::string after;
  // The collective that the process is waiting in, or "".
  std::string collective;
};

ProgressMarker progress_marker();
void note_module(std::string_view module);
void note_collective(std::string_view collective);

}  // namespace lockstep
