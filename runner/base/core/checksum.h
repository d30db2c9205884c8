#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace lockstep {

// XXH3, of 64 and of 128 bits.
uint64_t checksum(std::span<const std::byte> bytes);
std::array<uint64_t, 2> wide_checksum(std::span<const std::byte> bytes);

}  // namespace lockstep
