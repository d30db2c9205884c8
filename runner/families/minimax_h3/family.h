#pragma once

#include "family/family.h"

namespace lockstep::minimax_h3 {

// Video, text and audio, as `token_tags` numbers them.
inline constexpr int64_t kModalities = 3;
// A position is a frame, a row and a column.
inline constexpr int64_t kPositionAxes = 3;

struct Settings {
  int64_t heads = 0;
  int64_t head_dim = 0;
  // Of the packed sequence. The heads together may be wider.
  int64_t width = 0;
  int64_t layers = 0;
  int64_t refiner_layers = 0;
  int64_t feed_forward_width = 0;
  // Of one video token: a whole patch.
  int64_t video_features = 0;
  int64_t audio_channels = 0;
  int64_t text_channels = 0;
  // Of the time embedding: its waves, its hidden layer and its result.
  int64_t time_channels = 0;
  int64_t time_hidden_width = 0;
  int64_t time_width = 0;
  // For each axis of a position.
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
