#include "report/preview.h"

#include <algorithm>
#include <cmath>

#include "compare/array_math.h"
#include "explain/tap_grid.h"

namespace lockstep {

Preview make_preview(const Array& reference, const Array& variant, const PictureFormat& format,
                     int64_t longest_side) {
  const Shape& shape = reference.shape();
  const int64_t rows = shape[format.rows];
  const int64_t columns = shape[format.columns()];
  const int64_t channels = format.channels ? shape[*format.channels] : 1;
  const bool has_channels_last = format.channels > format.rows;
  const auto index_of = [&](int64_t pixel, int64_t channel) {
    return has_channels_last ? (pixel * channels) + channel : (channel * rows * columns) + pixel;
  };
  const auto divided_up = [](int64_t count, int64_t by) { return (count + by - 1) / by; };
  const int64_t shrink = divided_up(std::max(rows, columns), longest_side);
  Preview preview{shrink, divided_up(columns, shrink), divided_up(rows, shrink)};

  const Array wide_reference = as_doubles(reference);
  const Array wide_variant = as_doubles(variant);
  const std::span<const double> expected = wide_reference.as<const double>();
  const std::span<const double> actual = wide_variant.as<const double>();
  std::vector<int64_t> square;
  const auto mean_colour = [&](std::span<const double> values, int64_t channel) {
    double sum = 0;
    // A NaN is drawn black.
    for (const int64_t pixel : square)
      sum += std::fmin(std::fmax(values[index_of(pixel, channel)], format.black), format.white);
    const double mean = sum / static_cast<double>(square.size());
    return static_cast<uint8_t>(std::lround(255 * (mean - format.black) / (format.white - format.black)));
  };
  for (int64_t top = 0; top < rows; top += shrink) {
    for (int64_t left = 0; left < columns; left += shrink) {
      square.clear();
      for (int64_t y = top; y < std::min(top + shrink, rows); ++y) {
        for (int64_t x = left; x < std::min(left + shrink, columns); ++x) square.push_back((y * columns) + x);
      }
      for (int64_t colour = 0; colour < 3; ++colour) {
        preview.reference.push_back(mean_colour(expected, channels < 3 ? 0 : colour));
        preview.variant.push_back(mean_colour(actual, channels < 3 ? 0 : colour));
      }
      double& largest = preview.difference.emplace_back(0);
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (const int64_t pixel : square) {
          const int64_t index = index_of(pixel, channel);
          largest = std::max(largest, abs_difference(actual[index], expected[index]));
        }
      }
    }
  }
  return preview;
}

}  // namespace lockstep
