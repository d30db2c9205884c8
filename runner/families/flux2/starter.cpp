#include <fmt/format.h>
#include <fmt/ranges.h>

#include "flux2/family.h"

namespace lockstep::flux2 {
namespace {

constexpr int64_t kTextTokens = 8;

constexpr const char* kInputs = R"(dims: {{image: 16, text: {text}}}
inputs:
  hidden_states: {{shape: [batch, image, {in_channels}]}}
  encoder_hidden_states: {{shape: [batch, text, {text_channels}]}}
  timestep: {{shape: [batch], uniform: [0, 1]}}
  img_ids: {{shape: [image, {axes}], grid: {image_grid}}}  # one position for each token
  txt_ids: {{shape: [text, {axes}], grid: {text_grid}}}
)";

Starter::Inputs inputs_for(ConfigReader& config) {
  const Settings settings = read_settings(config);
  // A position is usually a frame, a row, a column and a place in the prompt.
  const size_t axes = settings.rotary_dims.size();
  std::vector<int64_t> image_grid(axes, 1);
  image_grid[1 % axes] *= 4;
  image_grid[2 % axes] *= 4;
  std::vector<int64_t> text_grid(axes, 1);
  text_grid.back() = kTextTokens;

  std::string text = fmt::format(fmt::runtime(kInputs), fmt::arg("text", kTextTokens),
                                 fmt::arg("in_channels", settings.in_channels),
                                 fmt::arg("text_channels", settings.text_channels), fmt::arg("axes", axes),
                                 fmt::arg("image_grid", image_grid), fmt::arg("text_grid", text_grid));
  if (settings.embeds_guidance) text += "  guidance: {shape: [batch], uniform: [1, 5]}\n";
  return {text, settings.heads};
}

}  // namespace

Starter starter() {
  return {Json::parse(R"({"num_layers": 2, "num_single_layers": 2, "num_attention_heads": 4,
                          "attention_head_dim": 16, "axes_dims_rope": [4, 4, 4, 4], "in_channels": 8,
                          "joint_attention_dim": 32, "guidance_embeds": false})"),
          inputs_for};
}

}  // namespace lockstep::flux2
