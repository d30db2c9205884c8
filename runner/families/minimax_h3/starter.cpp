#include <fmt/format.h>

#include "minimax_h3/family.h"

namespace lockstep::minimax_h3 {
namespace {

constexpr const char* kInputs = R"(dims: {{text: 4, audio: 6, video: 8}}
inputs:
  hidden_states: {{shape: [batch, video, {}]}}
  audio_hidden_states: {{shape: [batch, audio, {}]}}
  encoder_hidden_states: {{shape: [batch, text, {}]}}
  # The three are packed into one sequence, at these rows.
  text_indices: {{shape: [text], values: [0, 1, 2, 3]}}
  audio_indices: {{shape: [audio], values: [4, 5, 6, 7, 8, 9]}}
  video_indices: {{shape: [video], values: [10, 11, 12, 13, 14, 15, 16, 17]}}
  # Each row is video (0), text (1) or audio (2), and has a position and one of the timesteps.
  token_tags: {{shape: [text+audio+video], values: [1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0, 0]}}
  position_ids: {{shape: [text+audio+video, 3], grid: [2, 3, 3], dtype: float32}}
  timestep_indices: {{shape: [text+audio+video], integers: [0, 2]}}
  timestep: {{shape: [2], uniform: [0, 1]}}
)";

Starter::Inputs inputs_for(ConfigReader& config) {
  const Settings settings = read_settings(config);
  return {fmt::format(fmt::runtime(kInputs), settings.video_features, settings.audio_channels,
                      settings.text_channels),
          settings.heads};
}

}  // namespace

Starter starter() {
  return {Json::parse(R"({"num_layers": 2, "num_refiner_layers": 1, "num_attention_heads": 4,
                          "attention_head_dim": 16, "hidden_size": 48, "ffn_dim": 64, "in_channels": 4,
                          "audio_in_channels": 8, "text_dim": 32, "freq_dim": 16, "time_embed_hidden_dim": 48,
                          "time_embed_dim": 32, "rope_freq_dim": 2})"),
          inputs_for};
}

}  // namespace lockstep::minimax_h3
