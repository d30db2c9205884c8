#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cases/input_spec.h"
#include "compare/slice_stats.h"
#include "core/json.h"
#include "core/placement.h"

// Finds the padded positions in a Python model's taps, so that they can be left out of the comparison.
namespace lockstep {

// The location of one of the case's padded dims in a reference tap. It holds for all samples, and
// padded_axes() derives each forward's PaddedAxis from it.
struct PaddedDim {
  int axis = 0;
  int64_t extent = 0;  // The length of the whole axis, which may also hold other dims.
  std::string dim;
  int64_t offset = 0;
  // False if the dim is on this axis, but its offset or its padding side is only a guess.
  bool is_certain = true;
  bool pads_first = false;
  // For an axis that is derived from the dim, as by a shift or a stride: by a sample's length, how many of
  // its positions are real. Empty if the axis holds the dim itself.
  std::map<int64_t, int64_t> real_positions;
};

// Keyed by tap name.
using PaddingMap = std::map<std::string, std::vector<PaddedDim>>;

Json to_json(const PaddingMap& padding);
PaddingMap padding_from_json(const Json& json);

// Returns the padded axes of a forward of `samples`; `trim_to` is as for make_batch(). Skips entries that
// don't fit the reference's `shape`, and uncertain ones unless trimming makes a guess necessary.
std::vector<PaddedAxis> padded_axes(std::vector<PaddedDim> found, const Shape& shape,
                                    const std::vector<Dim>& dims, Range samples,
                                    std::optional<Range> trim_to);

// An axis can have a padded dim's length by chance, so shapes are not enough. The reference runs one sample
// a second time with the dim trimmed, and PaddingFinder looks for the axes that shrink.
class PaddingFinder {
 public:
  // `dtype` is the one that the reference computes in.
  explicit PaddingFinder(DType dtype = DType::bfloat16) : dtype_(dtype) {}

  // Returns one padded sample of each length, the longest first.
  static std::vector<int64_t> samples_to_trim(const Dim& dim, int64_t samples);

  // Add all taps of the trimmed forwards, in that order, before those of the normal run.
  void add_trimmed(const Dim& dim, int64_t sample, const std::string& tap, const Array& values);
  void add_untrimmed(int64_t sample, const std::string& tap, const Array& values);

  // True while a later add_untrimmed() may still find padding in this tap.
  bool may_find_padding(const std::string& tap) const { return trimmed_.contains(tap); }
  const PaddingMap& found() const { return found_; }

 private:
  struct Trimmed {
    Dim dim;
    int64_t sample = 0;
    Shape shape;
    std::vector<std::vector<SliceStats>> stats;  // Indexed by axis, then by position.
    std::map<int64_t, Shape> shapes;             // By the length of each trimmed sample.
  };

  PaddedDim locate(const Trimmed& trimmed, const Array& values, int axis);
  void find_side(const std::vector<SliceStats>& whole, const std::vector<SliceStats>& trimmed,
                 double rounding, PaddedDim& padded);

  DType dtype_;
  std::multimap<std::string, Trimmed> trimmed_;
  PaddingMap found_;
  // By dim: the side that the latest tap showed, true for the left.
  std::map<std::string, bool> sides_;
};

}  // namespace lockstep
