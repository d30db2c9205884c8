#pragma once

#include "cases/input_spec.h"
#include "formats/stored_tensor.h"

namespace lockstep {

// The tensor that a `file` input names, in safetensors, .npy or HDF5. Throws InputError at `where`.
StoredTensor open_input_file(const generator::File& file, const Location& where);

}  // namespace lockstep
