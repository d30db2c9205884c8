#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace lockstep {

// The 16-bit float types, for code that does not link LibTorch. Both round to nearest, ties to even.

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (wide + 0x7FFFU + ((wide >> 16U) & 1U)) >> 16U;
    bits = static_cast<uint16_t>(std::isnan(value) ? 0x7FC0U : rounded);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16U); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const float absolute = std::fabs(value);
    const auto wide = std::bit_cast<uint32_t>(absolute);
    uint32_t magnitude = 0;
    if (std::isnan(value)) {
      magnitude = 0x7E00U;
    } else if (absolute >= 65520.0F) {
      magnitude = 0x7C00U;
    } else if (absolute < 0x1p-14F) {
      magnitude = static_cast<uint32_t>(std::nearbyint(absolute * 0x1p24F));
    } else {
      magnitude = ((wide + 0xFFFU + ((wide >> 13U) & 1U)) >> 13U) - kExponentGap;
    }
    bits = static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000U : 0U));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7FFFU;
    float absolute = static_cast<float>(magnitude) * 0x1p-24F;
    if (magnitude >= 0x0400U) absolute = std::bit_cast<float>((magnitude + kExponentGap) << 13U);
    if (magnitude >= 0x7C00U) absolute = std::bit_cast<float>((magnitude << 13U) | 0x7F800000U);
    return (bits & 0x8000U) != 0 ? -absolute : absolute;
  }

 private:
  // The difference between the float32 and float16 exponent biases, shifted to float16's exponent field.
  static constexpr uint32_t kExponentGap = (127U - 15U) << 10U;
};

}  // namespace lockstep
