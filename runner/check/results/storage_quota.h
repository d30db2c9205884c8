#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <string>

#include "results/run_paths.h"

namespace lockstep {

inline constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max() / 4;
// The most that a tensor takes in a file besides its own bytes.
inline constexpr int64_t kTensorOverhead = 512;
// How many taps a window keeps on each side of the first divergence.
inline constexpr int kTapsAround = 2;

// What one run may store. The supervisor decides it (launch/quota_manager.h), and TapWriter applies it.
struct StorageQuota {
  enum class Keep : uint8_t { all, if_diverged, around_divergence, output_and_around, none };

  Keep keep = Keep::all;
  // The limit for its tensors. Those past it are dropped; under a strict quota the run stops instead.
  int64_t bytes = kNoLimit;
  bool is_strict = false;
  // The reference and the oracle may be pruned later, so they need digests, and no rank may keep them open.
  bool is_temporary = false;
  // If not empty, the file goes into this folder, and the run folder gets a link.
  std::filesystem::path scratch;
};

// True if only the taps around the first divergence are kept, and perhaps the output.
inline bool keeps_a_window(StorageQuota::Keep keep) {
  return keep == StorageQuota::Keep::around_divergence || keep == StorageQuota::Keep::output_and_around;
}

// The supervisor sends a launch its quotas by appending to a file. Without that file, every run keeps
// everything. `token` is a file that a host sees only if it shares the supervisor's scratch folder, or empty.
// These throw std::system_error.
void create_quota_file(const RunPaths& paths, int launch, const std::filesystem::path& token);
void remove_quota_file(const RunPaths& paths, int launch);
void append_quotas(const RunPaths& paths, int launch, const std::map<std::string, StorageQuota>& quotas);

// Reads that file on a rank.
class QuotaReader {
 public:
  // Throws InputError if this host does not see the scratch folder.
  QuotaReader(const RunPaths& paths, int launch, const std::string& host);

  // Waits until the supervisor has written this run's quota.
  StorageQuota await(const std::string& run);

 private:
  void read_new();

  std::filesystem::path file_;
  bool are_needed_;
  uint64_t offset_ = 0;
  std::filesystem::path token_;
  std::map<std::string, StorageQuota> given_;
};

}  // namespace lockstep
