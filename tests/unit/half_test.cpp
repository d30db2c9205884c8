#include "core/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace lockstep {
namespace {

// The value of a positive bit pattern by IEEE 754's definition, with the exponent unbounded above.
double defined_value(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const int fraction = bits % (1 << fraction_bits);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
}

template <typename Half>
void check_every_value(int fraction_bits) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const int infinity = 0x8000 - (1 << fraction_bits);
  for (const int sign : {0, 0x8000}) {
    const auto widen = [&](int bits) {
      return static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits | sign)));
    };
    const auto round = [&](float size) { return Half(sign == 0 ? size : -size).bits ^ sign; };
    for (int bits = 0; bits < infinity; ++bits) {
      const double value = defined_value(bits, fraction_bits);
      ASSERT_EQ(std::fabs(widen(bits)), value) << bits;
      ASSERT_EQ(std::signbit(widen(bits)), sign != 0) << bits;
      ASSERT_EQ(round(static_cast<float>(value)), bits);
      const auto tie = static_cast<float>((value + defined_value(bits + 1, fraction_bits)) / 2);
      ASSERT_EQ(round(std::nextafter(tie, 0.0F)), bits);
      ASSERT_EQ(round(tie), bits + (bits % 2));
      ASSERT_EQ(round(std::nextafter(tie, kInfinity)), bits + 1);
    }
    EXPECT_EQ(widen(infinity), sign == 0 ? kInfinity : -kInfinity);
    EXPECT_EQ(round(kInfinity), infinity);
    for (int bits = infinity + 1; bits < 0x8000; ++bits) ASSERT_TRUE(std::isnan(widen(bits))) << bits;
  }
  // A NaN whose payload is all in the bits that are dropped must not become infinity.
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7F800001U)))));
}

TEST(Half, Float16FollowsIeee754AtEveryValueAndTie) { check_every_value<Float16>(10); }
TEST(Half, BFloat16FollowsIeee754AtEveryValueAndTie) { check_every_value<BFloat16>(7); }

}  // namespace
}  // namespace lockstep
