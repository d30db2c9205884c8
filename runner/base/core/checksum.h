#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace lockstep {

// The 64-bit and 128-bit XXH3 hashes.
uint64_t checksum(std::span<const std::byte> bytes);
std::array<uint64_t, 2> wide_checksum(std::span<const std::byte> bytes);

}  // namespace lockstep
