#include "layers/tokens.h"

namespace lockstep {

int64_t Tokens::total() const {
  int64_t total = 0;
  for (const Segment& segment : segments) total += segment.extent;
  return total;
}

std::vector<Range> Tokens::held_in_sequence(const Mesh& mesh, int index) const {
  std::vector<int64_t> extents;
  extents.reserve(segments.size());
  for (const Segment& segment : segments) extents.push_back(segment.extent);
  if (spread == Spread::whole) return split_segments(extents, 1, 0);
  return split_segments(extents, mesh.degree(Axis::sequence), index);
}

std::vector<Range> Tokens::held(const Mesh& mesh) const {
  std::vector<Range> ranges = held_in_sequence(mesh, mesh.index(Axis::sequence));
  if (spread == Spread::sequence_and_tp) {
    for (Range& range : ranges) {
      range = split_range(range.size(), mesh.degree(Axis::tp), mesh.index(Axis::tp)).shifted(range.begin);
    }
  }
  return ranges;
}

std::vector<Range> Tokens::kept_by_tp(const Mesh& mesh, int index) const {
  std::vector<int64_t> extents;
  for (const Range& range : held_in_sequence(mesh, mesh.index(Axis::sequence)))
    extents.push_back(range.size());
  return split_segments(extents, mesh.degree(Axis::tp), index);
}

}  // namespace lockstep
