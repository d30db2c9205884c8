#pragma once

// Builds the inputs of a forward from a preset's input specs.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cases/case.h"
#include "core/json.h"
#include "core/placement.h"

namespace lockstep {

// The precision of a run. Weights and inputs are rounded to `rounded`. An oracle run sets `widen`, which then
// converts every floating tensor to a wider dtype.
struct Precision {
  DType rounded = DType::float32;
  bool widen = false;
  // With `widen`, for a Python model: its own casts and constants become float64 too.
  bool widen_casts = false;

  // Returns the dtype in which the model receives a tensor of `dtype`. It is never narrower than `dtype`.
  DType of(DType dtype) const {
    if (!widen || !is_floating(dtype) || dtype == DType::float64) return dtype;
    return widened(rounded);
  }
};

struct InputTensor {
  Array values;
  // The sample axis and the padded axes; inputs have no shards. An axis such as `text+image` has one segment
  // for each term.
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

// Builds the inputs of `samples`. With `trim_to`, each padded dim is trimmed to the longest sample in that
// range, which under `dp` includes the samples of other ranks. If `only_dim` is set, only that dim is
// trimmed.
Batch make_batch(const Preset& preset, int64_t seed, Precision precision, Range samples,
                 std::optional<Range> trim_to = std::nullopt, std::string_view only_dim = "");

}  // namespace lockstep
