#include "core/progress_marker.h"

#include <mutex>

namespace lockstep {
namespace {

struct MarkerState {
  std::mutex mutex;
  ProgressMarker current;
};

MarkerState& marker_state() {
  static MarkerState instance;
  return instance;
}

}  // namespace

ProgressMarker progress_marker() {
  const std::scoped_lock lock(marker_state().mutex);
  return marker_state().current;
}

void note_module(std::string_view module) {
  const std::scoped_lock lock(marker_state().mutex);
  marker_state().current.after = module;
}

void note_collective(std::string_view collective) {
  const std::scoped_lock lock(marker_state().mutex);
  marker_state().current.collective = collective;
}

}  // namespace lockstep
