#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cases/input_spec.h"
#include "compare/signature.h"
#include "core/json.h"
#include "core/placement.h"

namespace lockstep {

// Where a padded dim lies in a tap of the reference.
struct PaddedPlace {
  int axis = 0;
  // Of the whole axis.
  int64_t extent = 0;
  std::string dim;
  int64_t offset = 0;
  // False if the dim is on this axis, but `offset` is only the best guess.
  bool sure = true;
  bool pads_first = false;
};

// By tap.
using PaddingMap = std::map<std::string, std::vector<PaddedPlace>>;

Json to_json(const PaddingMap& padding);
PaddingMap padding_from_json(const Json& json);

// For one forward. `trim_to` is as for make_batch. Places that don't fit `shape`, the reference's, are left
// out, and so is a guess that the shape does not force.
std::vector<PaddedAxis> padded_axes(std::vector<PaddedPlace> places, const Shape& shape,
                                    const std::vector<Dim>& dims, Range samples,
                                    std::optional<Range> trim_to);

// Finds padded axes by experiment, since an axis can have a padded dim's length by chance. The reference
// runs one sample with a dim trimmed, and the axes that shrink with it are the dim's.
class PaddingFinder {
 public:
  // The sample that is trimmed least. Nothing if none has padding.
  static std::optional<int64_t> sample_to_trim(const Dim& dim, int64_t samples);

  // All trimmed taps come first.
  void add_trimmed(const Dim& dim, int64_t sample, const std::string& tap, const Array& values);
  void add_whole(int64_t sample, const std::string& tap, const Array& values);

  // Whether add_whole() may still find something in this tap.
  bool awaits(const std::string& tap) const { return trimmed_.contains(tap); }
  const PaddingMap& found() const { return found_; }

 private:
  struct Trimmed {
    Dim dim;
    int64_t sample = 0;
    Shape shape;
    // For each axis.
    std::vector<std::vector<Signature>> signatures;
  };

  std::multimap<std::string, Trimmed> trimmed_;
  PaddingMap found_;
  // The dims that some tap has shown to be padded on the left.
  std::set<std::string> padded_first_;
};

}  // namespace lockstep
