#pragma once

#include <cstddef>
#include <cstdint>

// The library's own build stops at SSE2, which is a quarter as fast. This header includes little, since an
// inline function compiled for AVX2 could end up running on a processor without it.
namespace lockstep {

uint64_t checksum_avx2(const void* bytes, size_t size);
void wide_checksum_avx2(const void* bytes, size_t size, uint64_t& low, uint64_t& high);

}  // namespace lockstep
