#include "os/heap.h"

#include <malloc.h>

namespace lockstep {

void note_heap_turnover(size_t bytes) {
  constexpr size_t kBytesBetweenTrims = size_t{32} << 20U;
  thread_local size_t since_trim = 0;
  since_trim += bytes;
  if (since_trim < kBytesBetweenTrims) return;
  since_trim = 0;
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace lockstep
