#pragma once

// The MiniMax H3 family: diffusers' MiniMaxH3Transformer3DModel.

#include "family/family.h"

namespace lockstep::minimax_h3 {

// Video, text and audio, in the order of their values in `token_tags`.
inline constexpr int64_t kModalities = 3;
// A position is a frame, a row and a column.
inline constexpr int64_t kPositionAxes = 3;

struct Settings {
  int64_t heads = 0;
  int64_t head_dim = 0;
  // The hidden size of the packed sequence. heads * head_dim may be larger.
  int64_t width = 0;
  int64_t layers = 0;
  int64_t refiner_layers = 0;
  int64_t feed_forward_width = 0;
  // The features of one video token, which is a whole patch.
  int64_t video_features = 0;
  int64_t audio_channels = 0;
  int64_t text_channels = 0;
  // The widths of the time embedding: sinusoidal features, hidden layer and output.
  int64_t time_channels = 0;
  int64_t time_hidden_width = 0;
  int64_t time_width = 0;
  // The number of rotary frequencies for each axis of a position.
  int64_t rotary_frequencies = 0;
  double rotary_base = 0;
  double epsilon = 0;
  double head_epsilon = 0;
  double final_epsilon = 0;
};

Settings read_settings(ConfigReader& config);

Starter starter();
Family family();

}  // namespace lockstep::minimax_h3
