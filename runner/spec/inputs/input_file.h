#pragma once

#include "cases/input_spec.h"
#include "formats/stored_tensor.h"

namespace lockstep {

// Opens the tensor of a `file` input, in any format. Throws InputError at `where`.
StoredTensor open_input_file(const generator::File& file, const Location& where);

}  // namespace lockstep
