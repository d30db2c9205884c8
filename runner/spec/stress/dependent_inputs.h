#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cases/case.h"

// Updates the inputs whose values depend on a dim's size, for a variation that changes that size.
namespace lockstep {

// True if the dim is in the shape of `input` or of one of its list items.
bool uses_dim(const InputSpec& input, const std::string& dim);

// Returns the keys of `input` that must change when `dims` replace the preset's dims of the same names, such
// as {"grid": [1, 3, 5]}. Returns an empty object if none must change, and nullopt if the values can't be
// generated for another size.
//
// A `grid` and `img_shapes` get a new factorization. `values` can be adapted if they are constant over each
// dim, or if they are that dim's row indices in a packed sequence.
std::optional<Json> adapt_to_dims(const InputSpec& input, const Preset& preset, const std::vector<Dim>& dims);

// If `input` is `img_shapes`, returns the token dim of `hidden_states`, which it describes. Otherwise null.
const Dim* dim_of_image_shapes(const InputSpec& input, const Preset& preset);

}  // namespace lockstep
