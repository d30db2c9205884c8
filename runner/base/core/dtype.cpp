#include "core/dtype.h"

#include <algorithm>
#include <array>

#include "core/format.h"

namespace lockstep {
namespace {

struct Traits {
  std::string_view name;
  size_t size;
  double epsilon;
  std::array<std::string_view, 3> aliases;
};

// In the order of DType.
constexpr std::array<Traits, 12> kTraits{{
    {"bool", 1, 0, {"boolean"}},
    {"uint8", 1, 0, {}},
    {"int8", 1, 0, {}},
    {"int16", 2, 0, {}},
    {"int32", 4, 0, {}},
    {"int64", 8, 0, {"long"}},
    {"float16", 2, 0x1p-10, {"fp16", "f16", "half"}},
    {"bfloat16", 2, 0x1p-7, {"bf16"}},
    {"float32", 4, 0x1p-23, {"fp32", "f32", "float"}},
    {"float64", 8, 0x1p-52, {"fp64", "f64", "double"}},
    {"complex64", 8, 0x1p-23, {}},
    {"complex128", 16, 0x1p-52, {}},
}};

const Traits& traits_of(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
size_t size_of(DType dtype) { return traits_of(dtype).size; }
double epsilon_of(DType dtype) { return traits_of(dtype).epsilon; }

std::optional<DType> parse_dtype(std::string_view name) {
  std::string lower = to_lower(name);
  if (lower.starts_with("torch.")) lower.erase(0, lower.find('.') + 1);
  if (lower.empty()) return std::nullopt;
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == lower || std::ranges::count(kTraits[i].aliases, lower) > 0) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
