#include "mochi/family.h"

#include <fmt/format.h>

#include "family/parts.h"

namespace lockstep::mochi {
namespace {

int64_t feed_forward_width(int64_t width) { return 8 * width / 3; }

void read_fixed_keys(ConfigReader& config) {
  config.fixed("qk_norm", "rms_norm");
  config.fixed("activation_fn", "swiglu");
}

int64_t required_integer(ConfigReader& config, const std::string& key) {
  const std::optional<int64_t> value = config.optional_integer(key, std::nullopt);
  config.require(value.has_value(), key, fmt::format("the config needs '{}', which has no default", key));
  return value.value_or(1);
}

// Returns how many tokens the prompt has.
int64_t read_prompt(InputReader& inputs, int64_t channels) {
  const int64_t tokens = inputs.tensor("encoder_hidden_states", {{kBatch, kAny, channels}})[1];
  inputs.tensor("encoder_attention_mask", {{kBatch, tokens}}, Holds::anything);
  inputs.trimmed_with("encoder_attention_mask", -1, {"encoder_hidden_states"});
  return tokens;
}

// `prefix` is empty or ends with a dot.
void add_block(Blueprint& blueprint, const std::string& prefix, const BlockSettings& settings,
               int64_t video_tokens, int64_t text_tokens) {
  const int64_t width = settings.width();
  const int64_t text = settings.text_width;
  const auto add_feed_forward = [&](const std::string& path, int64_t channels) {
    add_gated_linears(blueprint, path + ".net.0.proj", path + ".net.2", channels,
                      feed_forward_width(channels));
  };
  blueprint.add_linear(prefix + "norm1.linear", {width, 4 * width});
  add_qkv(blueprint, prefix + "attn1", kOwnQkv, {width, width, false}, settings.head_dim);
  add_qkv(blueprint, prefix + "attn1", kAddedQkv, {text, width, false}, settings.head_dim);
  blueprint.add_linear(prefix + "attn1.to_out.0", {width, width, true, Split::row});
  add_feed_forward(prefix + "ff", width);
  if (settings.text_is_final) {
    blueprint.add_linear(prefix + "norm1_context.linear_1", {width, text});
  } else {
    blueprint.add_linear(prefix + "norm1_context.linear", {width, 4 * text});
    blueprint.add_linear(prefix + "attn1.to_add_out", {width, text, true, Split::row});
    add_feed_forward(prefix + "ff_context", text);
  }

  // The five taps inside a feed-forward together hold 13 times its stream's width.
  const int64_t for_text_token =
      settings.text_is_final ? (6 * width) + (4 * text) : (5 * width) + (26 * text);
  blueprint.tap_elements +=
      (video_tokens * 32 * width) + (text_tokens * for_text_token) + (9 * (width + text));
  blueprint.block_tap_elements += (video_tokens * width) + (text_tokens * text);
}

// Returns how many tokens the video has.
int64_t read_video(InputReader& inputs, const Settings& settings) {
  const Shape shape = inputs.tensor("hidden_states", {{kBatch, settings.in_channels, kAny, kAny, kAny}});
  inputs.require(shape[3] % settings.patch == 0 && shape[4] % settings.patch == 0, "hidden_states",
                 fmt::format("'hidden_states' has frames of {} by {}, which patch_size {} does not divide",
                             shape[3], shape[4], settings.patch));
  for (int axis = 1; axis < std::ssize(shape); ++axis) inputs.trimmed_with("hidden_states", axis, {});
  return shape[2] * (shape[3] / settings.patch) * (shape[4] / settings.patch);
}

Blueprint describe(ConfigReader& config, InputReader& inputs) {
  const Settings settings = read_settings(config);
  const int64_t video_tokens = read_video(inputs, settings);
  const int64_t text_tokens = read_prompt(inputs, settings.text_channels);
  inputs.tensor("timestep", {{kBatch}}, Holds::anything);
  inputs.unsupported("attention_kwargs");
  inputs.ignored("return_dict");
  inputs.finish();

  const BlockSettings& block = settings.every_block;
  const int64_t width = block.width();
  const int64_t text = settings.text_channels;
  Blueprint blueprint{.heads = block.heads};
  blueprint.add_weight("patch_embed.proj.weight",
                       {width, settings.in_channels, settings.patch, settings.patch});
  blueprint.add_weight("patch_embed.proj.bias", {width});
  blueprint.add_linear("time_embed.timestep_embedder.linear_1", {settings.time_channels, width});
  blueprint.add_linear("time_embed.timestep_embedder.linear_2", {width, width});
  blueprint.add_linear("time_embed.pooler.to_kv", {text, 2 * text});
  blueprint.add_linear("time_embed.pooler.to_q", {text, text});
  blueprint.add_linear("time_embed.pooler.to_out", {text, width});
  blueprint.add_linear("time_embed.caption_proj", {text, block.text_width, true, Split::column_gathered});
  blueprint.add_weight("pos_frequencies", {3, block.heads, block.head_dim / 2});
  for (int64_t i = 0; i < settings.layers; ++i) {
    add_block(blueprint, fmt::format("transformer_blocks.{}.", i), settings.block(i), video_tokens,
              text_tokens);
  }
  blueprint.add_linear("norm_out.linear", {width, 2 * width});
  blueprint.add_linear("proj_out", {width, settings.patch * settings.patch * settings.out_channels});

  blueprint.tap_elements += (5 * video_tokens * width) + (2 * text_tokens * (text + block.text_width));
  blueprint.block_tap_elements += (3 * video_tokens * width) + (text_tokens * block.text_width);
  return blueprint;
}

Blueprint describe_block(ConfigReader& config, InputReader& inputs) {
  const BlockSettings settings = read_block_settings(config);
  const int64_t video_tokens = inputs.tensor("hidden_states", {{kBatch, kAny, settings.width()}})[1];
  const int64_t text_tokens = read_prompt(inputs, settings.text_width);
  inputs.tensor("temb", {{kBatch, settings.width()}});
  if (inputs.has("image_rotary_emb")) {
    const int64_t tables = inputs.tensor_list(
        "image_rotary_emb", {video_tokens, settings.heads, settings.head_dim / 2}, Holds::anything);
    inputs.require(tables == 2, "image_rotary_emb",
                   "'image_rotary_emb' must be a list of two tensors: the cosines and the sines");
    inputs.require(settings.head_dim % 2 == 0, "image_rotary_emb",
                   "'image_rotary_emb' needs an even attention_head_dim");
    inputs.trimmed_with("image_rotary_emb", 0, {"hidden_states"});
  }
  inputs.finish();

  Blueprint blueprint{.heads = settings.heads};
  add_block(blueprint, "", settings, video_tokens, text_tokens);
  // The block's own modules are the top-level ones here.
  blueprint.block_tap_elements *= 7;
  return blueprint;
}

}  // namespace

Settings read_settings(ConfigReader& config) {
  Settings settings;
  settings.patch = config.integer("patch_size", 2);
  settings.every_block.heads = config.integer("num_attention_heads", 24);
  settings.every_block.head_dim = config.integer("attention_head_dim", 128);
  settings.layers = config.integer("num_layers", 48);
  settings.every_block.text_width = config.integer("pooled_projection_dim", 1536);
  settings.in_channels = config.integer("in_channels", 12);
  settings.out_channels =
      config.optional_integer("out_channels", std::nullopt).value_or(settings.in_channels);
  settings.text_channels = config.integer("text_embed_dim", 4096);
  settings.time_channels = config.integer("time_embed_dim", 256, 2);
  read_fixed_keys(config);
  // Only the diffusers pipeline uses this key.
  config.integer("max_sequence_length", 256);

  config.require(settings.every_block.head_dim % 2 == 0, "attention_head_dim",
                 "'attention_head_dim' must be even, since rotary embedding rotates channels in pairs");
  config.require(
      settings.text_channels % kPoolHeads == 0, "text_embed_dim",
      fmt::format("'text_embed_dim' must be a multiple of the attention pool's {} heads", kPoolHeads));
  config.finish();
  return settings;
}

BlockSettings read_block_settings(ConfigReader& config) {
  BlockSettings settings;
  const int64_t width = required_integer(config, "dim");
  settings.heads = required_integer(config, "num_attention_heads");
  settings.head_dim = required_integer(config, "attention_head_dim");
  settings.text_width = required_integer(config, "pooled_projection_dim");
  settings.text_is_final = config.flag("context_pre_only", false);
  settings.epsilon = config.number("eps", settings.epsilon);
  read_fixed_keys(config);

  config.require(width == settings.width(), "dim",
                 fmt::format("'dim' must be num_attention_heads times attention_head_dim ({}), not {}",
                             settings.width(), width));
  config.finish();
  return settings;
}

Family family() {
  return {"mochi", "MochiTransformer3DModel", describe, starter(), /*weights_depend_only_on_config=*/true};
}

Family block_family() {
  return {"mochi_block", "MochiTransformerBlock", describe_block, block_starter(),
          /*weights_depend_only_on_config=*/true};
}

const FamilyRegistration kFamily(family());
const FamilyRegistration kBlockFamily(block_family());

}  // namespace lockstep::mochi
