#include "formats/float8.h"

#include <cmath>
#include <cstdint>
#include <limits>

namespace lockstep {
namespace {

// Which bytes are not finite numbers.
enum class NonFinite : uint8_t { top_exponent, top_magnitude, negative_zero };

constexpr float kFloat8NaN = std::numeric_limits<float>::quiet_NaN();

std::array<float, 256> signed_values(int mantissa_bits, int bias, NonFinite non_finite) {
  constexpr int kMagnitudes = 128;
  const int steps = 1 << mantissa_bits;
  std::array<float, 256> values{};
  for (int bits = 0; bits < kMagnitudes; ++bits) {
    const int exponent = bits / steps;
    const int mantissa = bits % steps;
    float value = exponent == 0
                      ? std::ldexp(static_cast<float>(mantissa), 1 - bias - mantissa_bits)
                      : std::ldexp(static_cast<float>(steps + mantissa), exponent - bias - mantissa_bits);
    if (non_finite == NonFinite::top_exponent && bits >= kMagnitudes - steps)
      value = mantissa == 0 ? std::numeric_limits<float>::infinity() : kFloat8NaN;
    if (non_finite == NonFinite::top_magnitude && bits == kMagnitudes - 1) value = kFloat8NaN;
    values.at(bits) = value;
    values.at(kMagnitudes + bits) = -value;
  }
  if (non_finite == NonFinite::negative_zero) values[kMagnitudes] = kFloat8NaN;
  return values;
}

std::array<float, 256> powers_of_two() {
  std::array<float, 256> values{};
  for (int bits = 0; bits < 255; ++bits) values.at(bits) = std::ldexp(1.0F, bits - 127);
  values.back() = kFloat8NaN;
  return values;
}

}  // namespace

const Float8* find_float8(std::string_view name) {
  static const std::array<Float8, 5> formats{{
      {"float8_e4m3fn", "F8_E4M3", signed_values(3, 7, NonFinite::top_magnitude)},
      {"float8_e4m3fnuz", "F8_E4M3FNUZ", signed_values(3, 8, NonFinite::negative_zero)},
      {"float8_e5m2", "F8_E5M2", signed_values(2, 15, NonFinite::top_exponent)},
      {"float8_e5m2fnuz", "F8_E5M2FNUZ", signed_values(2, 16, NonFinite::negative_zero)},
      {"float8_e8m0fnu", "F8_E8M0", powers_of_two()},
  }};
  for (const Float8& format : formats) {
    if (name == format.torch_name || name == format.safetensors_name) return &format;
  }
  return nullptr;
}

}  // namespace lockstep
