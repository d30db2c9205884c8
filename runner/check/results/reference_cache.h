#pragma once

// The folder of --cache, which keeps the files of references, oracles and jitter runs from one run to the
// next. Any number of runs may use it at once, without locks: an entry appears by a rename, and is verified
// as it is taken out.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "compare/outcome.h"
#include "results/fingerprints.h"

namespace lockstep {

struct CacheOptions {
  // Empty without --cache.
  std::filesystem::path folder;
  int64_t max_bytes = 20'000'000'000;
  // If true, only an oracle or a jitter run is reused, and only if its reference has come out the same.
  bool recomputes_reference = false;
};

class ReferenceCache {
 public:
  explicit ReferenceCache(CacheOptions options) : options_(std::move(options)) {}

  const CacheOptions& options() const { return options_; }

  // `key` has all that is known about a run before it starts. Links or copies the run's file, if it has one,
  // to `file`, and returns its outcome. Returns nothing, and logs why, if the entry is missing, stale,
  // damaged or larger than `max_bytes`.
  std::optional<Outcome> restore(const std::string& key, const std::filesystem::path& file,
                                 int64_t max_bytes);
  // `dependencies` are what the run turned out to read; see dependency_fingerprint(). The least recently used
  // entries make room. A failure is only logged.
  void store(const std::string& key, const Fingerprints& dependencies, const Outcome& outcome,
             const std::filesystem::path& file) const;

 private:
  std::filesystem::path entry_of(const std::string& key) const;
  void check_unchanged(const Json& dependencies);
  void make_room(int64_t bytes) const;

  CacheOptions options_;
  // Most entries share most of their dependencies.
  Fingerprints now_;
};

}  // namespace lockstep
