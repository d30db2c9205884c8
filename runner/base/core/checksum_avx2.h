#pragma once

#include <cstddef>
#include <cstdint>

// XXH3 compiled for AVX2. The packaged xxHash library uses only SSE2, and is four times slower. Keep the
// includes minimal: the linker could pick an inline function compiled for AVX2 for code that runs on any
// processor.
namespace lockstep {

uint64_t checksum_avx2(const void* bytes, size_t size);
void wide_checksum_avx2(const void* bytes, size_t size, uint64_t& low, uint64_t& high);

}  // namespace lockstep
