#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "plan/plan.h"

namespace lockstep {

// The bytes that one run's file takes.
struct SizeEstimate {
  // `bound` is for a list of globs, reckoned as all taps. A Python model is `unknown` and counts as nothing.
  enum class Source : uint8_t { unknown, bound, estimate, measured };

  Source source = Source::unknown;
  // For all its tensors.
  int64_t tensors = 0;
  // For the output, and the taps around a divergence.
  int64_t window = 0;
  // For its figures or digests.
  int64_t figures = 0;

  int64_t whole() const { return tensors + figures; }
  // The same taps, with elements of another width.
  SizeEstimate scaled(DType from, DType to) const;
};

// What a run's taps are computed in.
DType stored_dtype(const Run& run);

// One for each of Plan::runs, from the cases alone.
std::vector<SizeEstimate> estimate_footprints(const Plan& plan);
// Of a whole reference. Throws std::runtime_error.
SizeEstimate measure_footprint(const std::filesystem::path& file);

// The least that a plan needs, as far as its cases tell.
struct Need {
  // What `store: all` keeps.
  int64_t kept = 0;
  // The largest reference with its oracle, of the other cases. They must be whole while their variants run.
  int64_t working = 0;
};
Need least_need(const Plan& plan);

// From "512", "300k", "1.5GB" or "2GiB".
std::optional<int64_t> parse_byte_size(std::string_view text);

}  // namespace lockstep
