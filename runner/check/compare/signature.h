#pragma once

#include <array>
#include <vector>

#include "core/array.h"

namespace lockstep {

// A few figures that tell one position of an axis from another, whatever the order of the other axes.
using Signature = std::array<double, 4>;

// One for each position. Values that are not finite are left out.
std::vector<Signature> signatures_of(const Array& values, int axis);

// Measures how unlike two signatures are, against how much those of one tensor differ among themselves.
class SignatureScale {
 public:
  // Unrelated positions are about this far apart, and none is further: one wild value can't outvote the rest.
  static constexpr double kUnrelated = 8;

  explicit SignatureScale(const std::vector<Signature>& typical);
  double distance(const Signature& a, const Signature& b) const;

 private:
  Signature unit_{};
};

}  // namespace lockstep
