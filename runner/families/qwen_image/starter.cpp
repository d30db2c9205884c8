#include <fmt/format.h>

#include "qwen_image/family.h"

namespace lockstep::qwen_image {
namespace {

constexpr const char* kInputs = R"(dims:
  image: 16
  text: {{size: 8, lengths: [2, 6]}}  # padded to 8; the samples have 2 and 6 real tokens in turn
inputs:
  hidden_states: {{shape: [batch, image, {}]}}
  encoder_hidden_states: {{shape: [batch, text, {}]}}
  encoder_hidden_states_mask: {{shape: [batch, text], mask: text}}
  timestep: {{shape: [batch], uniform: [0, 1]}}
  img_shapes: {{per_sample: [{}]}}  # frames, rows and columns; `image` tokens in all
)";

Starter::Inputs inputs_for(ConfigReader& config) {
  const Settings settings = read_settings(config);
  // An editing model takes a second image as its condition.
  const char* grids = settings.zero_cond_t ? "[[1, 3, 4], [1, 2, 2]]" : "[[1, 4, 4]]";
  std::string text = fmt::format(fmt::runtime(kInputs), settings.in_channels, settings.text_channels, grids);
  if (settings.additional_t_cond) text += "  additional_t_cond: {shape: [batch], integers: [0, 2]}\n";
  return {text, settings.heads};
}

}  // namespace

Starter starter() {
  return {Json::parse(R"({"num_layers": 2, "num_attention_heads": 4, "attention_head_dim": 16,
                          "axes_dims_rope": [8, 4, 4], "in_channels": 16, "out_channels": 4,
                          "joint_attention_dim": 32})"),
          inputs_for};
}

}  // namespace lockstep::qwen_image
