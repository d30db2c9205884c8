#include "core/checksum.h"

#include <xxhash.h>

#include "core/checksum_avx2.h"

namespace lockstep {
namespace {

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

}  // namespace

uint64_t checksum(std::span<const std::byte> bytes) {
  return has_avx2() ? checksum_avx2(bytes.data(), bytes.size()) : XXH3_64bits(bytes.data(), bytes.size());
}

std::array<uint64_t, 2> wide_checksum(std::span<const std::byte> bytes) {
  if (!has_avx2()) {
    const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
    return {hash.low64, hash.high64};
  }
  std::array<uint64_t, 2> hash{};
  wide_checksum_avx2(bytes.data(), bytes.size(), hash[0], hash[1]);
  return hash;
}

}  // namespace lockstep
