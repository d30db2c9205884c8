#pragma once

#include <map>
#include <string>
#include <utility>

#include "store/digest.h"

namespace lockstep {

// Where a tap's bytes lie in its file. Looking a dataset up costs HDF5 ten times what reading a small one
// does, and every rank reads every tap of a reference.
struct TapPlace {
  uint64_t offset = 0;
  TensorDigest digest;
};

// By sample and name.
using TapDirectory = std::map<std::pair<int64_t, std::string>, TapPlace>;

// A one-dimensional array of int64. docs/results.md has its layout.
Array pack_directory(const TapDirectory& directory, const std::vector<std::string>& tap_order);
// Throws h5::Error.
TapDirectory unpack_directory(const Array& packed, const std::vector<std::string>& tap_order);

}  // namespace lockstep
