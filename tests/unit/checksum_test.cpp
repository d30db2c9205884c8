#include "core/checksum.h"

#include <gtest/gtest.h>
#include <xxhash.h>

#include <random>
#include <vector>

namespace lockstep {
namespace {

// XXH3 changes its method at 16, 128 and 240 bytes, and then works in stripes of 64 and blocks of 1,024.
TEST(Checksum, MatchesXxhashAtAnyLengthAndAlignment) {
  std::mt19937 random(0);
  std::vector<std::byte> bytes(2200);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  for (size_t size = 0; size < 2100; ++size) {
    const auto part = std::span(bytes).subspan(size % 67, size);
    const XXH128_hash_t wide = XXH3_128bits(part.data(), size);
    ASSERT_EQ(checksum(part), XXH3_64bits(part.data(), size)) << size;
    ASSERT_EQ(wide_checksum(part), (std::array{wide.low64, wide.high64})) << size;
  }
}

}  // namespace
}  // namespace lockstep
