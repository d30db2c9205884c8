#include "qwen_image/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "family/parts.h"

namespace lockstep::qwen_image {
namespace {

struct TokenCounts {
  int64_t image = 0;
  int64_t text = 0;
};

bool is_grid(const Json& entry) {
  return entry.is_array() && entry.size() == 3 && std::ranges::all_of(entry, [](const Json& extent) {
           return extent.is_number_integer() && extent > 0 && extent < (1 << 20);
         });
}

void check_grids(InputReader& inputs, int64_t image_tokens) {
  for (const Json& shapes : inputs.plain("img_shapes")) {
    const std::vector<Grid> grids =
        shapes.is_array() && !shapes.empty() ? read_grids(shapes[0]) : std::vector<Grid>{};
    inputs.require(!grids.empty(), "img_shapes",
                   "'img_shapes' needs a list of [frames, rows, columns] for each sample, such as "
                   "{per_sample: [[[1, 4, 4]]]}");
    int64_t tokens = 0;
    for (const auto& [frames, rows, columns] : grids) tokens += frames * rows * columns;
    inputs.require(
        tokens == image_tokens, "img_shapes",
        fmt::format("'img_shapes' describes {} tokens, but 'hidden_states' has {}", tokens, image_tokens));
  }
}

TokenCounts read_inputs(InputReader& inputs, const Settings& settings) {
  const int64_t image = inputs.tensor("hidden_states", {{kBatch, kAny, settings.in_channels}})[1];
  const int64_t text = inputs.tensor("encoder_hidden_states", {{kBatch, kAny, settings.text_channels}})[1];
  if (inputs.has("encoder_hidden_states_mask")) {
    inputs.tensor("encoder_hidden_states_mask", {{kBatch, text}}, Holds::anything);
    inputs.trimmed_with("encoder_hidden_states_mask", -1, {"encoder_hidden_states"});
  }
  inputs.tensor("timestep", {{kBatch}}, Holds::anything);
  check_grids(inputs, image);
  inputs.trimmed_with("hidden_states", 1, {});
  if (settings.additional_t_cond) {
    inputs.tensor("additional_t_cond", {{kBatch}}, Holds::integers);
    inputs.indices("additional_t_cond", 2);
  }
  if (inputs.has("controlnet_block_samples")) {
    inputs.tensor_list("controlnet_block_samples", {kBatch, image, settings.width()});
  }
  inputs.unsupported("guidance");
  inputs.unsupported("attention_kwargs");
  inputs.ignored("return_dict");
  inputs.finish();
  return {image, text};
}

void add_block(Blueprint& blueprint, const std::string& block, const Settings& settings) {
  const int64_t width = settings.width();
  for (const char* stream : {"img", "txt"}) {
    const std::string prefix = fmt::format("{}.{}", block, stream);
    blueprint.add_linear(prefix + "_mod.1", {width, 6 * width});
    blueprint.add_linear(prefix + "_mlp.net.0.proj", {width, 4 * width, true, Split::column});
    blueprint.add_linear(prefix + "_mlp.net.2", {4 * width, width, true, Split::row});
  }
  for (const QkvNames& names : {kOwnQkv, kAddedQkv}) {
    add_qkv(blueprint, block + ".attn", names, {width, width}, settings.head_dim);
  }
  for (const char* name : {".attn.to_out.0", ".attn.to_add_out"}) {
    blueprint.add_linear(block + name, {width, width, true, Split::row});
  }
}

Blueprint describe(ConfigReader& config, InputReader& inputs) {
  const Settings settings = read_settings(config);
  const TokenCounts tokens = read_inputs(inputs, settings);
  const int64_t width = settings.width();

  Blueprint blueprint{.heads = settings.heads};
  blueprint.add_linear("img_in", {settings.in_channels, width});
  blueprint.add_weight("txt_norm.weight", {settings.text_channels});
  blueprint.add_linear("txt_in", {settings.text_channels, width, true, Split::column_gathered});
  blueprint.add_linear("time_text_embed.timestep_embedder.linear_1", {kTimeChannels, width});
  blueprint.add_linear("time_text_embed.timestep_embedder.linear_2", {width, width});
  if (settings.additional_t_cond)
    blueprint.add_weight("time_text_embed.addition_t_embedding.weight", {2, width});
  for (int64_t i = 0; i < settings.layers; ++i) {
    add_block(blueprint, fmt::format("transformer_blocks.{}", i), settings);
  }
  blueprint.add_linear("norm_out.linear", {width, 2 * width});
  blueprint.add_linear("proj_out", {width, settings.out_features});

  // A block's taps hold 25 token streams of the model width, and 26 modulation vectors.
  const int64_t stream = (tokens.image + tokens.text) * width;
  blueprint.block_tap_elements = (settings.layers + 3) * stream;
  blueprint.tap_elements = (settings.layers * ((25 * stream) + (26 * width))) + (4 * stream);
  return blueprint;
}

}  // namespace

Settings read_settings(ConfigReader& config) {
  Settings settings;
  const int64_t patch = config.integer("patch_size", 2);
  settings.in_channels = config.integer("in_channels", 64);
  settings.out_features =
      patch * patch * config.optional_integer("out_channels", 16).value_or(settings.in_channels);
  settings.layers = config.integer("num_layers", 60);
  settings.head_dim = config.integer("attention_head_dim", 128);
  settings.heads = config.integer("num_attention_heads", 24);
  settings.text_channels = config.integer("joint_attention_dim", 3584);
  settings.rotary_dims = config.integers("axes_dims_rope", {16, 56, 56});
  settings.zero_cond_t = config.flag("zero_cond_t", false);
  settings.additional_t_cond = config.flag("use_additional_t_cond", false);
  config.fixed("use_layer3d_rope", false);
  // The published checkpoints carry these two, and the model uses neither.
  config.flag("guidance_embeds", false);
  config.optional_integer("pooled_projection_dim", std::nullopt);

  const std::vector<int64_t>& dims = settings.rotary_dims;
  config.require(
      dims.size() == 3 && std::ranges::all_of(dims, [](int64_t dim) { return dim % 2 == 0; }) &&
          std::reduce(dims.begin(), dims.end()) == settings.head_dim,
      "axes_dims_rope",
      fmt::format("'axes_dims_rope' must be three even numbers that add up to attention_head_dim ({})",
                  settings.head_dim));
  config.require(!(settings.zero_cond_t && settings.additional_t_cond), "use_additional_t_cond",
                 "'use_additional_t_cond' is not implemented together with 'zero_cond_t'");
  config.finish();
  return settings;
}

std::vector<Grid> read_grids(const Json& entry) {
  if (is_grid(entry)) return {entry.get<Grid>()};
  if (!entry.is_array() || !std::ranges::all_of(entry, is_grid)) return {};
  return entry.get<std::vector<Grid>>();
}

Family family() {
  return {"qwen_image", "QwenImageTransformer2DModel", describe, starter(),
          /*weights_depend_only_on_config=*/true};
}

const FamilyRegistration kFamily(family());

}  // namespace lockstep::qwen_image
