#pragma once

// The FLUX.2 family: diffusers' Flux2Transformer2DModel.

#include <vector>

#include "family/family.h"

namespace lockstep::flux2 {

// The one entry of `joint_attention_kwargs` that is implemented.
inline constexpr const char* kMask = "joint_attention_kwargs.attention_mask";

struct Settings {
  int64_t in_channels = 0;
  // The features of one output token, which is a whole patch.
  int64_t out_features = 0;
  int64_t double_layers = 0;
  int64_t single_layers = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t text_channels = 0;
  int64_t time_channels = 0;
  int64_t mlp_width = 0;
  // The number of rotary channels in a head for each coordinate of a position id.
  std::vector<int64_t> rotary_dims;
  double rotary_base = 0;
  double epsilon = 0;
  bool embeds_guidance = false;

  int64_t width() const { return heads * head_dim; }
};

Settings read_settings(ConfigReader& config);

Starter starter();
Family family();

}  // namespace lockstep::flux2
