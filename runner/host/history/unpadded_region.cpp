#include "history/unpadded_region.h"

namespace lockstep {
namespace {

// Returns the whole region if the holding does not match `shape`.
Region unpadded_by_holding(const Holding& holding, int64_t sample, const Shape& shape) {
  Region region = whole_region(shape);
  for (const auto& [axis, segments] : holding.placement.padded) {
    std::vector<Range> real;
    real.reserve(segments.size());
    int64_t offset = 0;
    for (const Segment& segment : segments) {
      const int64_t size = segment.extent + segment.trimmed;
      const int64_t length =
          segment.lengths.empty() ? segment.extent : segment.lengths.at(sample - holding.samples.begin);
      real.push_back(segment.real_end(length, size).shifted(offset));
      offset += size;
    }
    if (axis >= std::ssize(shape) || shape[axis] != offset) return whole_region(shape);
    if (total_size(real) < offset) region[axis] = std::move(real);
  }
  return region;
}

}  // namespace

Region unpadded_region(const Holding* a, const Holding* b, int64_t sample, const Shape& shape) {
  if (a == nullptr && b == nullptr) return whole_region(shape);
  const Region ours = unpadded_by_holding(a != nullptr ? *a : *b, sample, shape);
  const Region theirs = unpadded_by_holding(b != nullptr ? *b : *a, sample, shape);
  return ours == theirs ? ours : whole_region(shape);
}

Array take_region(const Region& region, Array whole) {
  for (int axis = 0; axis < std::ssize(region); ++axis) {
    if (total_size(region[axis]) != whole.shape()[axis]) whole = whole.take(axis, region[axis]);
  }
  return whole;
}

}  // namespace lockstep
