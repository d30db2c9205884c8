#pragma once

#include <cstddef>

namespace lockstep {

// Limits heap fragmentation. Call this with the size of each short-lived tensor; every 32 MiB, it returns
// free memory to the system. Otherwise small, long-lived allocations split the freed blocks, the next tensor
// no longer fits, and glibc's heap grows with the model's depth.
void note_heap_turnover(size_t bytes);

}  // namespace lockstep
