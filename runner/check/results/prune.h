#pragma once

#include <filesystem>
#include <set>

#include "store/digest.h"

namespace lockstep {

// `file` is a reference or an oracle, or a link to one. If that lies in a scratch folder, each of these puts
// a file of its own in the link's place in one step, and then removes it. They throw std::runtime_error.

// Leaves only the tensors in `kept`, and the digests of all.
void thin_out(const std::filesystem::path& file, const std::set<TensorKey>& kept);
// Leaves everything.
void bring_home(const std::filesystem::path& file);

}  // namespace lockstep
