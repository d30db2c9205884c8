#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "store/digest.h"

namespace lockstep {

// An activation file's table of contents, built without reading any tensor.
struct ActivationIndex {
  struct Entry {
    TensorDigest digest;
    // False if the values were pruned and only the digest remains.
    bool is_kept = false;
    // The file offset, if the tensor is stored contiguously in its in-memory format.
    std::optional<uint64_t> offset;
  };

  std::filesystem::path file;
  std::string combination;
  std::string role;
  std::vector<std::string> tap_order;
  bool is_thinned = false;  // True if tensors were left out.
  bool has_digests = false;
  // The non-tensor arguments of each sample, as JSON.
  std::map<int64_t, std::string> plain_inputs;
  std::map<TensorKey, Entry> entries;

  // Returns the keys of one kind. Taps are sorted by tap order and then by sample.
  std::vector<TensorKey> keys(TensorKey::Kind kind) const;
};

// These throw std::runtime_error with the file name if the file is missing, damaged or in a newer format.
ActivationIndex index_of(const std::filesystem::path& file);
// Reads a kept tensor and verifies its checksum. A large tensor is memory-mapped and read-only. Threads may
// call this concurrently, provided that nothing else uses HDF5 meanwhile.
Array read_tensor(const ActivationIndex& index, const TensorKey& key);
bool is_thinned(const std::filesystem::path& file);

// Returns the names of the inputs that differ, in the samples that both files have.
std::vector<std::string> changed_inputs(const ActivationIndex& before, const ActivationIndex& now);

// For example "/samples/0/taps/output".
std::string dataset_path(const TensorKey& key);

}  // namespace lockstep
