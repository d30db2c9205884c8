#pragma once

// Decides whether an output is an image or a video, and which of its axes are which.

#include <optional>
#include <string>

#include "compare/figures.h"

namespace lockstep {

struct PictureFormat {
  // Axes of one sample's tensor. Rows and columns are adjacent. `items` counts separate images or videos.
  std::optional<int> items;
  std::optional<int> frames;
  std::optional<int> channels;
  int rows = 0;
  // The values that are drawn as black and as white.
  double black = 0;
  double white = 1;
  // True if its channels are no colours, or its values are in no range that pixels have.
  bool is_latent = false;

  int columns() const { return rows + 1; }
};

// False if no values would make this shape a picture.
bool has_picture_shape(const Shape& shape);

// `values` describes the reference. `name` is the tap's name, followed by its key in the result if it has
// one. A tensor of latents looks like any other, so it counts only if its name or `is_from_loop` suggests
// that. docs/reports.md lists the rules.
std::optional<PictureFormat> picture_format(const Shape& shape, const Summary& values,
                                            const std::string& name, bool is_from_loop);

}  // namespace lockstep
