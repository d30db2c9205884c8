#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cases/case.h"
#include "core/json.h"
#include "core/placement.h"

namespace lockstep {

// Weights and inputs are rounded to `rounded`. An oracle then widens every floating tensor.
struct Precision {
  DType rounded = DType::float32;
  bool widen = false;

  // What a floating tensor of type `dtype` is handed over as: never narrower than it was.
  DType of(DType dtype) const {
    if (!widen || !is_floating(dtype) || dtype == DType::float64) return dtype;
    return widened(rounded);
  }
};

struct InputTensor {
  Array values;
  // Its sample axis and padded axes; it has no shards. An axis that is a sum has a segment for each term.
  Placement placement;
};

struct Input;
using InputList = std::vector<Input>;

struct Input {
  std::string name;
  std::variant<InputTensor, Json, InputList> value;
};

// The keyword arguments of one forward.
struct Batch {
  Range samples;
  InputList inputs;
};

// The inputs of `samples`. With `trim_to`, each padded dim is cut to the longest of those samples
// (under `dp` they are more than one rank's own). `only_dim` narrows that to one dim.
Batch make_batch(const Preset& preset, int64_t seed, Precision precision, Range samples,
                 std::optional<Range> trim_to = std::nullopt, std::string_view only_dim = "");

}  // namespace lockstep
