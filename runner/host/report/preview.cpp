#include "report/preview.h"

#include <algorithm>
#include <cmath>

#include "compare/array_math.h"
#include "explain/tap_grid.h"

namespace lockstep {
namespace {

// One frame, whose pixels are numbered row by row.
class FramePixels {
 public:
  FramePixels(const Array& values, const PictureFormat& format)
      : format_(format),
        array_(as_doubles(values)),
        values_(array_.as<const double>()),
        channels_(format.channels ? values.shape()[*format.channels] : 1),
        pixels_(values.size() / channels_) {}

  void add_mean_colour(const std::vector<int64_t>& square, std::vector<uint8_t>& colours) const {
    for (int64_t colour = 0; colour < 3; ++colour) {
      double sum = 0;
      // A NaN is drawn black.
      for (const int64_t pixel : square)
        sum += std::fmin(std::fmax(at(pixel, channels_ < 3 ? 0 : colour), format_.black), format_.white);
      const double mean = sum / static_cast<double>(square.size());
      colours.push_back(
          static_cast<uint8_t>(std::lround(255 * (mean - format_.black) / (format_.white - format_.black))));
    }
  }

  double largest_difference(const FramePixels& other, const std::vector<int64_t>& square) const {
    double largest = 0;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (const int64_t pixel : square)
        largest = std::max(largest, abs_difference(at(pixel, channel), other.at(pixel, channel)));
    }
    return largest;
  }

 private:
  double at(int64_t pixel, int64_t channel) const {
    return values_[format_.channels > format_.rows ? (pixel * channels_) + channel
                                                   : (channel * pixels_) + pixel];
  }

  PictureFormat format_;
  Array array_;
  std::span<const double> values_;
  int64_t channels_;
  int64_t pixels_;
};

}  // namespace

Preview make_preview(const Array& reference, const Array& variant, const PictureFormat& format,
                     int64_t longest_side) {
  const int64_t rows = reference.shape()[format.rows];
  const int64_t columns = reference.shape()[format.columns()];
  const FramePixels expected(reference, format);
  const FramePixels actual(variant, format);
  Preview preview{(std::max(rows, columns) + longest_side - 1) / longest_side};
  std::vector<int64_t> square;
  for (int64_t top = 0; top < rows; top += preview.shrink) {
    for (int64_t left = 0; left < columns; left += preview.shrink) {
      square.clear();
      for (int64_t y = top; y < std::min(top + preview.shrink, rows); ++y) {
        for (int64_t x = left; x < std::min(left + preview.shrink, columns); ++x)
          square.push_back((y * columns) + x);
      }
      expected.add_mean_colour(square, preview.reference);
      actual.add_mean_colour(square, preview.variant);
      preview.difference.push_back(actual.largest_difference(expected, square));
    }
  }
  return preview;
}

}  // namespace lockstep
