// Measures the buffers that MPI is given, through its profiling interface.
#pragma once

#include <cstddef>

namespace lockstep {

// The bytes of the largest buffer since the last call of this function.
size_t take_largest_mpi_call();

}  // namespace lockstep
