#pragma once

// Estimates the size of activation files, for `lockstep plan` and the storage budget.
//
// Sizes are needed before any model runs, but are known exactly only afterwards. A built-in family declares
// its taps, which gives an estimate. A Python model would have to be imported and run, which the planner
// never does, so its size is unknown until its first reference is written. The budget then measures that
// file, and scales the result to the other runs of the same case and preset. A separate dry run to measure
// sizes would cost as much as the reference itself.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "plan/plan.h"

namespace lockstep {

// The size of one run's activation file, in bytes.
struct SizeEstimate {
  // `bound` is for `taps` given as globs, which count as all taps. `unknown` counts as no tensors.
  enum class Source : uint8_t { unknown, bound, estimate, measured };

  Source source = Source::unknown;
  // All tensors.
  int64_t tensors = 0;
  // Only the output and the taps around a divergence.
  int64_t window = 0;
  // The metrics or digests, which are always stored.
  int64_t metrics = 0;

  int64_t total() const { return tensors + metrics; }
  // The estimate for the same taps in another dtype.
  SizeEstimate scaled(DType from, DType to) const;
};

// The dtype of a run's taps.
DType stored_dtype(const Run& run);

// Returns an estimate for each of Plan::runs, from the cases alone.
std::vector<SizeEstimate> estimate_sizes(const Plan& plan);
// Measures the file of a reference that has not been pruned. Throws std::runtime_error.
SizeEstimate measure_size(const std::filesystem::path& file);

// The minimum bytes that a plan needs, counting only the cases with an estimate.
struct MinimumStorage {
  // The total of the cases with `store: all`.
  int64_t kept = 0;
  // The largest reference plus oracle of the other cases. Both are stored in full while their variants run.
  int64_t working = 0;
};
MinimumStorage minimum_storage(const Plan& plan);

// Parses "512", "300k", "1.5GB" or "2GiB".
std::optional<int64_t> parse_byte_size(std::string_view text);

}  // namespace lockstep
