#pragma once

#include <map>
#include <string>
#include <utility>

#include "os/file_io.h"
#include "store/digest.h"

// Reads taps by file offset, bypassing HDF5. Every rank reads every tap of a reference, and an HDF5 lookup
// takes ten times as long as reading a small tensor.
namespace lockstep {

struct TapLocation {
  uint64_t offset = 0;
  TensorDigest digest;
};

// Keyed by sample and tap name.
using TapDirectory = std::map<std::pair<int64_t, std::string>, TapLocation>;

// Convert to and from the int64 vector that docs/results.md describes. Unpacking throws h5::Error.
Array pack_directory(const TapDirectory& directory, const std::vector<std::string>& tap_order);
TapDirectory unpack_directory(const Array& packed, const std::vector<std::string>& tap_order);

// Reads a tensor that is stored contiguously at `offset`, and verifies its checksum. A large tensor is
// memory-mapped and read-only. Throws h5::Error.
Array read_tensor_at(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest);
// The same without the checksum. Without `reads_all`, a mapped tensor's pages are loaded as they are used.
Array read_unverified_at(const FileDescriptor& file, uint64_t offset, const TensorDigest& digest,
                         bool reads_all);

}  // namespace lockstep
