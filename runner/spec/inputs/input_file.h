#pragma once

#include "cases/input_spec.h"
#include "formats/stored_tensor.h"

namespace lockstep {

// Opens the tensor of a `file` input, in a safetensors, .npy or HDF5 file. Throws InputError at `where`.
StoredTensor open_input_file(const generator::File& file, const Location& where);

}  // namespace lockstep
