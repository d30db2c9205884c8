#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <string>
#include <string_view>

#include "results/run_paths.h"

namespace lockstep {

inline constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max() / 4;
// What a tensor takes in a file beside its bytes, at most.
inline constexpr int64_t kTensorOverhead = 512;
// On each side of a first divergence.
inline constexpr int kTapsAround = 2;

// What the supervisor lets one run store.
struct StorageQuota {
  enum class Keep : uint8_t { all, if_diverged, around_divergence, output_and_around, none };

  Keep keep = Keep::all;
  // For its tensors. Those past it are left out, unless the permit is strict.
  int64_t bytes = kNoLimit;
  bool is_strict = false;
  // The reference and the oracle may be cut down later: they need digests, and nobody may hold them open.
  bool is_temporary = false;
  // If not empty, the file goes into this folder, and the run folder gets a link.
  std::filesystem::path scratch;
};

// Whether only the taps around a first divergence are kept, and perhaps the output.
inline bool keeps_a_window(StorageQuota::Keep keep) {
  return keep == StorageQuota::Keep::around_divergence || keep == StorageQuota::Keep::output_and_around;
}

// A launch's permits are a file that grows. Without one, every run keeps all. These throw std::system_error.
// `token` is a file that a host sees only if it shares the supervisor's scratch folder, or empty.
void begin_permits(const RunPaths& paths, int launch, const std::filesystem::path& token);
void remove_permits(const RunPaths& paths, int launch);
void add_permits(const RunPaths& paths, int launch, const std::map<std::string, StorageQuota>& permits);

// A rank's side of that file.
class QuotaReader {
 public:
  // Throws InputError if this host does not see the scratch folder.
  QuotaReader(const RunPaths& paths, int launch, const std::string& host);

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
