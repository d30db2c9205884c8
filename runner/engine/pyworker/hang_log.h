#pragma once

// The rank's end of python/lockstep/worker/hang_log.py. A rank has one worker or script at a time, and keeps
// the log of its latest even after that has died. These functions are thread-safe.

#include "core/json.h"

namespace lockstep {

// Forgets the last log. Workers keep none until this has been called.
void reset_hang_log();
// Begins the log of a new worker in a group of `ranks`. Returns what its request needs, or null.
Json begin_hang_log(int ranks);
// Returns the log as results/hang.h describes it, or null if there is none.
Json read_hang_log();
// Also asks the worker where it is, and waits up to kAnswerSeconds for that.
Json ask_for_position();

}  // namespace lockstep
