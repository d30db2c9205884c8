#pragma once

// Gives the file of a reference or an oracle its final form. If the file is a link into a scratch folder,
// both functions replace the link atomically and then remove its target. They throw std::runtime_error.

#include <filesystem>
#include <set>

#include "store/digest.h"

namespace lockstep {

// Rewrites `file` with only the tensors in `kept`, and the digests of all tensors.
void prune_file(const std::filesystem::path& file, const std::set<TensorKey>& kept);
// Keeps all tensors. It does nothing unless `file` is a link into a scratch folder.
void move_from_scratch(const std::filesystem::path& file);

}  // namespace lockstep
