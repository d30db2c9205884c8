#pragma once

#include <cstddef>

namespace lockstep {

// Says that tensors of this many bytes come and go. Small blocks that outlive them take bites out of the
// holes that they leave, so that the next no longer fit, and glibc's heap would grow with a model's depth.
// Now and then this hands the holes back to the system.
void note_heap_turnover(size_t bytes);

}  // namespace lockstep
