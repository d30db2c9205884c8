#pragma once

// Shrinks one frame of the reference and the variant to the pixels that the page draws.

#include <cstdint>
#include <vector>

#include "core/array.h"
#include "report/picture_format.h"

namespace lockstep {

struct Preview {
  // Each pixel of the preview covers a square of this side. The last row and column may cover less.
  int64_t shrink = 1;
  // Red, green and blue for each pixel, averaged over its square.
  std::vector<uint8_t> reference;
  std::vector<uint8_t> variant;
  // The largest |variant - reference| of each square, in any channel, so that one wrong pixel stays visible.
  // Infinite where only one side is finite.
  std::vector<double> difference;
};

// Both arrays have the axes of `format`, with one item and one frame.
Preview make_preview(const Array& reference, const Array& variant, const PictureFormat& format,
                     int64_t longest_side);

}  // namespace lockstep
