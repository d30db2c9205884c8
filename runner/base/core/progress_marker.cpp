#include "core/progress_marker.h"

#include <mutex>

namespace lockstep {
namespace {

std::mutex marker_mutex;
ProgressMarker current_marker;

}  // namespace

ProgressMarker progress_marker() {
  const std::scoped_lock lock(marker_mutex);
  return current_marker;
}

void note_module(std::string_view module) {
  const std::scoped_lock lock(marker_mutex);
  current_marker.after = module;
}

void note_collective(std::string_view collective) {
  const std::scoped_lock lock(marker_mutex);
  current_marker.collective = collective;
}

}  // namespace lockstep
