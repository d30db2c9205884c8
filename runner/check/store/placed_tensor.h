#pragma once

#include <cstdint>

#include "os/file_io.h"
#include "store/digest.h"

namespace lockstep {

// Reads the tensor whose bytes lie at `offset` as they would in memory, and verifies it. A large one is
// mapped, not copied, and is read-only. Throws h5::Error.
Array read_placed_tensor(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest);

}  // namespace lockstep
