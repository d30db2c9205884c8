#pragma once

// Describes a built-in model's structure without building it.

#include <map>
#include <string>
#include <vector>

#include "core/shape.h"

namespace lockstep {

// How `tp` shards a linear: by output features, by output features that are then gathered, or by input
// features.
enum class Split : uint8_t { none, column, column_gathered, row };

struct LinearSpec {
  int64_t in = 0;
  int64_t out = 0;
  bool bias = true;
  Split split = Split::none;
  // The sizes of a packed projection's parts, such as [gate, up], along the sharded axis. Each part is
  // sharded separately.
  std::vector<int64_t> segments;
};

struct WeightSpec {
  Shape shape;
  // Stays in float32 in a half-precision model.
  bool float32 = false;
};

// The weights and linears of a built-in model for one config. A blueprint needs no LibTorch, so a case and
// its checkpoint can be checked before any rank is launched.
struct Blueprint {
  std::map<std::string, WeightSpec> weights;
  // By module path.
  std::map<std::string, LinearSpec> linears;
  // `tp` times `ulysses` must divide this.
  int64_t heads = 1;
  // Estimates of the number of elements in one sample's taps, under `taps: all` and `taps: blocks`.
  int64_t tap_elements = 0;
  int64_t block_tap_elements = 0;

  void add_linear(const std::string& path, const LinearSpec& linear) {
    linears[path] = linear;
    weights[path + ".weight"] = {{linear.out, linear.in}};
    if (linear.bias) weights[path + ".bias"] = {{linear.out}};
  }
  void add_weight(const std::string& name, const Shape& shape) { weights[name] = {shape}; }
};

}  // namespace lockstep
