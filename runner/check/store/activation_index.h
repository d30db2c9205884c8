#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "store/digest.h"

namespace lockstep {

// What an activation file holds, found without reading a tensor.
struct ActivationIndex {
  struct Entry {
    TensorDigest digest;
    // False if only its digest is left.
    bool is_kept = false;
    // Where its bytes lie in the file, if they lie there as they would in memory.
    std::optional<uint64_t> offset;
  };

  std::filesystem::path file;
  std::string combination;
  std::string role;
  std::vector<std::string> tap_order;
  // Whether tensors were left out.
  bool is_thinned = false;
  bool has_digests = false;
  // By sample: the arguments that are not tensors, as JSON.
  std::map<int64_t, std::string> plain_inputs;
  std::map<TensorKey, Entry> entries;

  // The keys of one kind: taps in their order, and then by sample.
  std::vector<TensorKey> keys(TensorKey::Kind kind) const;
};

// These throw std::runtime_error, naming the file, if it is missing, damaged or of a later format.
ActivationIndex index_of(const std::filesystem::path& file);
// A kept tensor, verified against its checksum. A large one is mapped, not copied, and is read-only.
// Any thread may call this, as long as no other uses HDF5 in another way.
Array read_tensor(const ActivationIndex& index, const TensorKey& key);
bool is_thinned(const std::filesystem::path& file);

// The names of the inputs that differ, in the samples that both have.
std::vector<std::string> changed_inputs(const ActivationIndex& before, const ActivationIndex& now);

// "/samples/0/taps/output"
std::string dataset_path(const TensorKey& key);

}  // namespace lockstep
