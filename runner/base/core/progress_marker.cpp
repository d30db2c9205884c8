#include "core/progress_marker.h"

#include <mutex>

namespace lockstep {
namespace {

struct Shared {
  std::mutex mutex;
  ProgressMarker current;
};

Shared& shared() {
  static Shared instance;
  return instance;
}

}  // namespace

ProgressMarker progress_marker() {
  const std::scoped_lock lock(shared().mutex);
  return shared().current;
}

void note_module(std::string_view module) {
  const std::scoped_lock lock(shared().mutex);
  shared().current.after = module;
}

void note_collective(std::string_view collective) {
  const std::scoped_lock lock(shared().mutex);
  shared().current.collective = collective;
}

}  // namespace lockstep
