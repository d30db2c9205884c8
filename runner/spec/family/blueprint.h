#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/shape.h"

namespace lockstep {

// How `tp` cuts a linear: by outputs, by outputs that are then gathered, or by inputs.
enum class Split : uint8_t { none, column, column_gathered, row };

struct LinearSpec {
  int64_t in = 0;
  int64_t out = 0;
  bool bias = true;
  Split split = Split::none;
  // The parts of a packed projection ([gate, up]) along the axis that is cut. Each is cut on its own.
  std::vector<int64_t> segments;
};

struct WeightSpec {
  Shape shape;
  // Stays in float32 in a half-precision model.
  bool float32 = false;
};

// What a built-in model is made of, for one config. It needs no LibTorch, so that a case and its
// checkpoint are checked before anything is launched.
struct Blueprint {
  std::map<std::string, WeightSpec> weights;
  // By module path.
  std::map<std::string, LinearSpec> linears;
  // `tp` times `ulysses` must divide this.
  int64_t heads = 1;
  // About how many elements one sample's taps hold, under `taps: all` and `taps: blocks`.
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
