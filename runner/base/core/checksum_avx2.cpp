#include "core/checksum_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace lockstep {

uint64_t checksum_avx2(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

void wide_checksum_avx2(const void* bytes, size_t size, uint64_t& low, uint64_t& high) {
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  low = hash.low64;
  high = hash.high64;
}

}  // namespace lockstep
