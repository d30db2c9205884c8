#pragma once

#include <string>
#include <string_view>

namespace lockstep {

// What this process is doing, for a watchdog thread to report when a run hangs. Safe from any thread.
struct ProgressMarker {
  // The module that returned last, or a stage such as "loading".
  std::string after;
  // The collective that it is waiting in, or "".
  std::string collective;
};

ProgressMarker progress_marker();
void note_module(std::string_view module);
void note_collective(std::string_view collective);

}  // namespace lockstep
