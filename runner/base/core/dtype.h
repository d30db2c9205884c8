#pragma once

// The element types of tensors.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep {

enum class DType : uint8_t {
  boolean,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

// Returns PyTorch's name: "bool", "bfloat16".
std::string_view name_of(DType dtype);
// Accepts PyTorch's names and common aliases ("bf16", "torch.float32"), in any letter case.
std::optional<DType> parse_dtype(std::string_view name);

size_t size_of(DType dtype);
// The gap between 1 and the next value, as in `torch.finfo`; 0 for integers.
double epsilon_of(DType dtype);

constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_floating(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }
constexpr bool is_complex(DType dtype) { return dtype >= DType::complex64; }
// The dtype in which the oracle computes, for a floating dtype.
constexpr DType widened(DType dtype) { return is_half(dtype) ? DType::float32 : DType::float64; }

}  // namespace lockstep
