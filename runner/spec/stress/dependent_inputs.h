#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

// Some inputs spell out a dim's size, and have to be written anew when it changes.
namespace lockstep {

// Whether an extent of `input`, or of an item of it, has the dim.
bool is_shaped_by(const InputSpec& input, const std::string& dim);

// The keys of `input` that must change for it to suit `dims`, which replace the preset's own of their names:
// {"grid": [1, 3, 5]}, or an empty object. Nothing if it holds values that can't be made for another size.
//
// A `grid` and `img_shapes` are factored anew. `values` follow if each dim's stretch is constant, or numbers
// that dim's rows in a packed sequence.
std::optional<Json> follow_dims(const InputSpec& input, const Preset& preset, const std::vector<Dim>& dims);

// The dim whose tokens `input` gives the grids of, if it is `img_shapes`.
const Dim* dim_of_image_shapes(const InputSpec& input, const Preset& preset);

}  // namespace lockstep
