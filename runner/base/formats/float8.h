#pragma once

#include <array>
#include <string_view>

namespace lockstep {

// An 8-bit floating format. Files may hold these, but an Array does not: float32 has all their values.
struct Float8 {
  std::string_view torch_name;
  std::string_view safetensors_name;
  // The value of each byte.
  std::array<float, 256> values;
};

// Finds a format by either of its names. Returns null for any other name.
const Float8* find_float8(std::string_view name);

}  // namespace lockstep
