#include "report/picture_format.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/tap_key.h"

namespace lockstep {
namespace {

constexpr int64_t kShortestSide = 4;
// A decoder's pixels overshoot their range until they are clamped.
constexpr double kOvershoot = 0.5;

bool mentions(const std::string& name, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return name.find(word) != std::string::npos; });
}

bool has_room(const Shape& shape, const PictureFormat& format) {
  return std::min(shape[format.rows], shape[format.columns()]) >= kShortestSide;
}

// The likeliest comes first. For 3 frames of 3 channels, only the values tell: diffusers' videos in [0, 1]
// have the frames first, and its decoders, in [-1, 1], the channels.
std::vector<PictureFormat> pixel_formats(const Shape& shape, bool is_signed) {
  std::vector<PictureFormat> formats;
  if (shape.size() == 2) formats = {{}};
  if (shape.size() == 3) formats = {{.channels = 2}};
  if (shape.size() == 4)
    formats = {{.items = 0, .channels = 3, .rows = 1}, {.items = 0, .channels = 1, .rows = 2}};
  if (shape.size() == 5) {
    formats = {{0, 1, 4, 2}, {0, 1, 2, 3}, {0, 2, 1, 3}};
    if (shape[1] == shape[2] ? is_signed : shape[1] == 3) std::swap(formats[1], formats[2]);
  }
  std::erase_if(formats, [&](const PictureFormat& each) {
    const int64_t channels = each.channels ? shape[*each.channels] : 1;
    const bool has_alpha = channels == 4 && each.channels > each.rows;
    return !has_room(shape, each) || (channels != 1 && channels != 3 && !has_alpha);
  });
  return formats;
}

std::optional<PictureFormat> latent_format(const Shape& shape) {
  if (shape.size() != 4 && shape.size() != 5) return std::nullopt;
  PictureFormat format{.items = 0, .channels = 1, .rows = static_cast<int>(shape.size()) - 2};
  if (shape.size() == 5) format.frames = 2;
  return has_room(shape, format) ? std::optional(format) : std::nullopt;
}

// True if the last axis sums to 1 on average, as in an attention map.
bool are_probabilities(const Shape& shape, const Summary& values) {
  const double mean_sum =
      values.sum * static_cast<double>(shape.back()) / static_cast<double>(element_count(shape));
  return shape.back() >= kShortestSide && values.min >= 0 && std::abs(mean_sum - 1) < 0.01;
}

}  // namespace

bool has_picture_shape(const Shape& shape) {
  return element_count(shape) > 0 && (!pixel_formats(shape, false).empty() || latent_format(shape));
}

std::optional<PictureFormat> picture_format(const Shape& shape, const Summary& values,
                                            const std::string& name, bool is_from_loop) {
  if (!has_picture_shape(shape) || are_probabilities(shape, values) ||
      mentions(name,
               {"logit", "attention", "attn", "key", "value", "cache", "hidden", "token", "score", "embed"}))
    return std::nullopt;
  const bool is_unit = values.min >= -1 - kOvershoot && values.max <= 1 + kOvershoot;
  const bool is_signed = values.min < -kOvershoot / 2;
  const bool are_bytes = values.min >= 0 && values.max <= 255 && values.sum == std::floor(values.sum) &&
                         values.max == std::floor(values.max);
  const std::vector<PictureFormat> formats = pixel_formats(shape, is_signed);
  // Without a batch axis, only a PIL image or a NumPy array of colours is likely to be a picture.
  const bool is_likely = shape.size() > 3 || are_bytes || (shape.size() == 3 && values.min >= 0);
  if (!formats.empty() && is_likely && (is_unit || are_bytes)) {
    PictureFormat format = formats.front();
    format.black = is_signed ? -1 : 0;
    format.white = is_unit ? 1 : 255;
    return format;
  }

  const bool is_suggested = is_from_loop || (shape.size() == 5 && name == kOutput) ||
                            mentions(name, {"latent", "sample", "image", "frame", "video"});
  std::optional<PictureFormat> format = latent_format(shape);
  if (!format || !is_suggested || !(values.min < values.max)) return std::nullopt;
  if (!formats.empty() && formats.front().channels > formats.front().rows && shape.back() != 4)
    format = formats.front();
  format->black = values.min;
  format->white = values.max;
  format->is_latent = true;
  return format;
}

}  // namespace lockstep
