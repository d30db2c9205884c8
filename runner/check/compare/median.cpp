#include "compare/median.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace lockstep {
namespace {

// Non-negative doubles sort like their bit patterns. There are four buckets for each power of two, and the
// first and last bucket also take everything out of range.
constexpr int kBucketShift = 50;
constexpr int64_t kBuckets = 256;
constexpr int64_t kFirstBucket = std::bit_cast<int64_t>(0x1p-48) >> kBucketShift;

size_t bucket_of(double value) {
  return std::clamp<int64_t>((std::bit_cast<int64_t>(value) >> kBucketShift) - kFirstBucket, 0, kBuckets - 1);
}

}  // namespace

// nth_element is slowed by mispredicted branches, so a histogram first narrows the search to a few values.
double median_of(std::span<double> values) {
  std::array<uint32_t, kBuckets> counts{};
  for (const double value : values) ++counts[bucket_of(value)];
  const size_t lower = (values.size() - 1) / 2;
  const size_t upper = values.size() / 2;
  size_t first = 0;
  size_t before = 0;
  while (before + counts[first] <= lower) before += counts[first++];
  size_t last = first;
  for (size_t through = before + counts[first]; through <= upper;) through += counts[++last];

  size_t count = 0;
  for (const double value : values) {
    values[count] = value;
    count += static_cast<size_t>(bucket_of(value) - first <= last - first);
  }
  const std::span near = values.first(count);
  const auto middle = near.begin() + static_cast<std::ptrdiff_t>(upper - before);
  std::nth_element(near.begin(), middle, near.end());
  return lower == upper ? *middle : (*std::max_element(near.begin(), middle) + *middle) / 2;
}

}  // namespace lockstep
