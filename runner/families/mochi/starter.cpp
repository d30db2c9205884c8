#include <fmt/format.h>

#include "mochi/family.h"

namespace lockstep::mochi {
namespace {

constexpr const char* kInputs = R"(dims:
  text: {{size: 8, lengths: [8, 3]}}  # padded to 8; the samples have 8 and 3 real tokens in turn
inputs:
  hidden_states: {{shape: [batch, {}, 2, {}, {}]}}  # channels, frames, rows and columns
  encoder_hidden_states: {{shape: [batch, text, {}]}}
  encoder_attention_mask: {{shape: [batch, text], mask: text}}
  timestep: {{shape: [batch], integers: [0, 1000]}}
)";

constexpr const char* kBlockInputs = R"(dims:
  video: 16
  text: {{size: 8, lengths: [8, 3]}}  # padded to 8; the samples have 8 and 3 real tokens in turn
inputs:
  hidden_states: {{shape: [batch, video, {0}]}}
  encoder_hidden_states: {{shape: [batch, text, {1}]}}
  encoder_attention_mask: {{shape: [batch, text], mask: text}}
  temb: {{shape: [batch, {0}]}}
)";

Starter::Inputs inputs_for(ConfigReader& config) {
  const Settings settings = read_settings(config);
  return {fmt::format(fmt::runtime(kInputs), settings.in_channels, 3 * settings.patch, 4 * settings.patch,
                      settings.text_channels),
          settings.every_block.heads};
}

Starter::Inputs block_inputs_for(ConfigReader& config) {
  const BlockSettings settings = read_block_settings(config);
  return {fmt::format(fmt::runtime(kBlockInputs), settings.width(), settings.text_width), settings.heads};
}

}  // namespace

Starter starter() {
  return {Json::parse(R"({"num_layers": 2, "num_attention_heads": 4, "attention_head_dim": 16,
                          "pooled_projection_dim": 32, "in_channels": 4, "text_embed_dim": 32,
                          "time_embed_dim": 16})"),
          inputs_for};
}

Starter block_starter() {
  return {Json::parse(R"({"dim": 64, "num_attention_heads": 4, "attention_head_dim": 16,
                          "pooled_projection_dim": 32})"),
          block_inputs_for};
}

}  // namespace lockstep::mochi
