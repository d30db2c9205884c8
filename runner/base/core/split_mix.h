#pragma once

#include <cstdint>

// The increment and the finaliser of SplitMix64 (Steele, Lea and Flood).
namespace lockstep::split_mix {

inline constexpr uint64_t kStep = 0x9E3779B97F4A7C15U;

constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31U);
}

}  // namespace lockstep::split_mix
