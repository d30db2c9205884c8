#pragma once

// The Qwen-Image family: diffusers' QwenImageTransformer2DModel.

#include <array>
#include <optional>
#include <vector>

#include "family/family.h"

namespace lockstep::qwen_image {

inline constexpr int64_t kTimeChannels = 256;

struct Settings {
  int64_t in_channels = 0;
  // The features of one output token, which is a whole patch.
  int64_t out_features = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t text_channels = 0;
  // The number of rotary channels in a head for the frame, the row and the column.
  std::vector<int64_t> rotary_dims;
  // Images after the first are conditions, and are modulated as if at time zero.
  bool zero_cond_t = false;
  bool additional_t_cond = false;

  int64_t width() const { return heads * head_dim; }
};

Settings read_settings(ConfigReader& config);

// Frames, rows and columns of tokens.
using Grid = std::array<int64_t, 3>;

// Parses one sample's entry of `img_shapes`: a grid or a list of grids. Empty if it is neither.
std::vector<Grid> read_grids(const Json& entry);

Starter starter();
Family family();

}  // namespace lockstep::qwen_image
