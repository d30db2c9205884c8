#include "flux2/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "family/parts.h"

namespace lockstep::flux2 {
namespace {

// Checks a token stream and its position ids, and returns its token count.
int64_t read_stream(InputReader& inputs, const Settings& settings, const std::string& name, int64_t channels,
                    const std::string& ids) {
  const int64_t tokens = inputs.tensor(name, {{kBatch, kAny, channels}})[1];
  const int64_t axes = std::ssize(settings.rotary_dims);
  inputs.tensor(ids, {{tokens, axes}, {kBatch, tokens, axes}, {1, tokens, axes}}, Holds::anything);
  inputs.trimmed_with(ids, -2, {name});
  return tokens;
}

void read_mask(InputReader& inputs, int64_t tokens) {
  inputs.tensor(kMask, {{kBatch, 1, 1, tokens}, {kBatch, tokens}}, Holds::booleans);
  inputs.trimmed_with(kMask, -1, {"encoder_hidden_states", "hidden_states"});
  for (const std::vector<int64_t>& mask : inputs.fixed_values(kMask)) {
    inputs.require(std::ranges::count(mask, 1) > 0, kMask,
                   fmt::format("input '{}' leaves a sample no token to attend to", kMask));
  }
}

// Returns how many tokens the text and the image have together.
int64_t read_inputs(InputReader& inputs, const Settings& settings) {
  const int64_t image = read_stream(inputs, settings, "hidden_states", settings.in_channels, "img_ids");
  const int64_t text =
      read_stream(inputs, settings, "encoder_hidden_states", settings.text_channels, "txt_ids");
  inputs.tensor("timestep", {{kBatch}}, Holds::anything);
  if (inputs.has("guidance")) inputs.tensor("guidance", {{kBatch}}, Holds::anything);
  if (inputs.has(kMask)) read_mask(inputs, text + image);
  for (const char* name :
       {"joint_attention_kwargs", "kv_cache", "kv_cache_mode", "num_ref_tokens", "ref_fixed_timestep"}) {
    inputs.unsupported(name);
  }
  inputs.ignored("return_dict");
  inputs.finish();
  return text + image;
}

void add_double_block(Blueprint& blueprint, const std::string& block, const Settings& settings) {
  const int64_t width = settings.width();
  for (const QkvNames& names : {kOwnQkv, kAddedQkv}) {
    add_qkv(blueprint, block + ".attn", names, {width, width, false}, settings.head_dim);
  }
  for (const char* name : {".attn.to_out.0", ".attn.to_add_out"}) {
    blueprint.add_linear(block + name, {width, width, false, Split::row});
  }
  for (const char* name : {".ff", ".ff_context"}) {
    add_gated_linears(blueprint, block + name + ".linear_in", block + name + ".linear_out", width,
                      settings.mlp_width);
  }
}

void add_single_block(Blueprint& blueprint, const std::string& block, const Settings& settings) {
  const int64_t width = settings.width();
  const int64_t mlp = settings.mlp_width;
  blueprint.add_linear(
      block + ".attn.to_qkv_mlp_proj",
      {width, (3 * width) + (2 * mlp), false, Split::column, {width, width, width, mlp, mlp}});
  blueprint.add_weight(block + ".attn.norm_q.weight", {settings.head_dim});
  blueprint.add_weight(block + ".attn.norm_k.weight", {settings.head_dim});
  blueprint.add_linear(block + ".attn.to_out", {width + mlp, width, false, Split::row, {width, mlp}});
}

Blueprint describe(ConfigReader& config, InputReader& inputs) {
  const Settings settings = read_settings(config);
  const int64_t tokens = read_inputs(inputs, settings);
  const int64_t width = settings.width();

  Blueprint blueprint{.heads = settings.heads};
  const auto add_embedder = [&](const std::string& path) {
    blueprint.add_linear(path + ".linear_1", {settings.time_channels, width, false});
    blueprint.add_linear(path + ".linear_2", {width, width, false});
  };
  add_embedder("time_guidance_embed.timestep_embedder");
  if (settings.embeds_guidance) add_embedder("time_guidance_embed.guidance_embedder");
  blueprint.add_linear("double_stream_modulation_img.linear", {width, 6 * width, false});
  blueprint.add_linear("double_stream_modulation_txt.linear", {width, 6 * width, false});
  blueprint.add_linear("single_stream_modulation.linear", {width, 3 * width, false});
  blueprint.add_linear("x_embedder", {settings.in_channels, width, false});
  blueprint.add_linear("context_embedder", {settings.text_channels, width, false, Split::column_gathered});
  for (int64_t i = 0; i < settings.double_layers; ++i) {
    add_double_block(blueprint, fmt::format("transformer_blocks.{}", i), settings);
  }
  for (int64_t i = 0; i < settings.single_layers; ++i) {
    add_single_block(blueprint, fmt::format("single_transformer_blocks.{}", i), settings);
  }
  blueprint.add_linear("norm_out.linear", {width, 2 * width, false});
  blueprint.add_linear("proj_out", {width, settings.out_features, false});

  // Per token, a double block's taps hold 14 times the model width and a single block's 9 times. Both also
  // hold 4 times the MLP width.
  const int64_t blocks = settings.double_layers + settings.single_layers;
  const int64_t widths = (14 * settings.double_layers) + (9 * settings.single_layers) + 3;
  blueprint.block_tap_elements = (blocks + 2) * tokens * width;
  blueprint.tap_elements = (tokens * ((widths * width) + (4 * blocks * settings.mlp_width))) + (45 * width);
  return blueprint;
}

}  // namespace

Settings read_settings(ConfigReader& config) {
  constexpr double kWidestMlp = 1 << 24;
  Settings settings;
  const int64_t patch = config.integer("patch_size", 1);
  settings.in_channels = config.integer("in_channels", 128);
  settings.out_features =
      patch * patch * config.optional_integer("out_channels", std::nullopt).value_or(settings.in_channels);
  settings.double_layers = config.integer("num_layers", 8, 0);
  settings.single_layers = config.integer("num_single_layers", 48, 0);
  settings.head_dim = config.integer("attention_head_dim", 128);
  settings.heads = config.integer("num_attention_heads", 48);
  settings.text_channels = config.integer("joint_attention_dim", 15360);
  settings.time_channels = config.integer("timestep_guidance_channels", 256, 2);
  const double mlp_width = static_cast<double>(settings.width()) * config.number("mlp_ratio", 3);
  settings.rotary_dims = config.integers("axes_dims_rope", {32, 32, 32, 32});
  settings.rotary_base = config.number("rope_theta", 2000);
  settings.epsilon = config.number("eps", 1e-6);
  settings.embeds_guidance = config.flag("guidance_embeds", true);

  const std::vector<int64_t>& dims = settings.rotary_dims;
  config.require(std::ranges::all_of(dims, [](int64_t dim) { return dim % 2 == 0; }) &&
                     std::reduce(dims.begin(), dims.end()) == settings.head_dim,
                 "axes_dims_rope",
                 fmt::format("'axes_dims_rope' must be even numbers that add up to attention_head_dim ({})",
                             settings.head_dim));
  config.require(
      mlp_width >= 1 && mlp_width <= kWidestMlp, "mlp_ratio",
      fmt::format("'mlp_ratio' gives the feed-forward {:g} channels, and it needs from 1 to {:.0f}",
                  mlp_width, kWidestMlp));
  config.finish();
  settings.mlp_width = static_cast<int64_t>(mlp_width);
  return settings;
}

Family family() {
  return {"flux2", "Flux2Transformer2DModel", describe, starter(), /*weights_depend_only_on_config=*/true};
}

const FamilyRegistration kFamily(family());

}  // namespace lockstep::flux2
