#include "minimax_h3/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "family/parts.h"

namespace lockstep::minimax_h3 {
namespace {

struct Lengths {
  int64_t packed = 0;
  int64_t text = 0;
  int64_t timesteps = 0;
};

// Checks where the streams' tokens go in the packed sequence.
class Packing {
 public:
  Packing(InputReader& inputs, int64_t rows) : inputs_(inputs), rows_(rows) {}

  // Reads a stream and its rows, and returns how many tokens it has.
  int64_t read(const std::string& stream, int64_t channels, Holds holds, const std::string& indices) {
    const int64_t tokens = inputs_.tensor(stream, {{kBatch, kAny, channels}}, holds)[1];
    inputs_.tensor(indices, {{tokens}}, Holds::integers);
    inputs_.indices(indices, rows_);
    // There is no mask, and the indices could not follow a shorter stream.
    inputs_.trimmed_with(stream, 1, {});
    inputs_.trimmed_with(indices, 0, {});

    const std::vector<std::vector<int64_t>> fixed = inputs_.fixed_values(indices);
    inputs_.require(
        !fixed.empty(), indices,
        fmt::format("input '{}' cannot be random, or two tokens may get one row; give `values` or a "
                    "`file`",
                    indices));
    for (const std::vector<int64_t>& rows : fixed) {
      for (const int64_t row : rows) claim(row, indices);
    }
    return tokens;
  }

 private:
  void claim(int64_t row, const std::string& indices) {
    const auto [owner, is_free] = owners_.try_emplace(row, indices);
    if (is_free) return;
    inputs_.require(false, indices,
                    owner->second == indices ? fmt::format("input '{}' names row {} twice", indices, row)
                                             : fmt::format("input '{}' names row {}, and so does '{}'",
                                                           indices, row, owner->second));
  }

  InputReader& inputs_;
  int64_t rows_;
  std::map<int64_t, std::string> owners_;
};

Lengths read_inputs(InputReader& inputs, const Settings& settings) {
  Lengths lengths;
  lengths.packed = inputs.tensor("position_ids", {{kAny, kPositionAxes}}, Holds::anything)[0];
  lengths.timesteps = inputs.tensor("timestep", {{kAny}}, Holds::anything)[0];
  inputs.tensor("timestep_indices", {{lengths.packed}}, Holds::integers);
  inputs.indices("timestep_indices", lengths.timesteps);
  inputs.tensor("token_tags", {{lengths.packed}}, Holds::integers);
  inputs.indices("token_tags", kModalities);
  for (const char* name : {"position_ids", "timestep", "timestep_indices", "token_tags"}) {
    inputs.trimmed_with(name, 0, {});
  }

  // The latents go into float32 linears, so they may have any dtype.
  Packing packing(inputs, lengths.packed);
  lengths.text =
      packing.read("encoder_hidden_states", settings.text_channels, Holds::activation, "text_indices");
  packing.read("audio_hidden_states", settings.audio_channels, Holds::anything, "audio_indices");
  packing.read("hidden_states", settings.video_features, Holds::anything, "video_indices");
  inputs.unsupported("attention_kwargs");
  inputs.ignored("return_dict");
  inputs.finish();
  return lengths;
}

void add_float32_linear(Blueprint& blueprint, const std::string& path, int64_t in, int64_t out) {
  blueprint.add_linear(path, {in, out});
  for (const char* name : {".weight", ".bias"}) blueprint.weights.at(path + name).float32 = true;
}

// Adds the modules that the refiner blocks and the main blocks have in common.
void add_block(Blueprint& blueprint, const std::string& block, const Settings& settings, int64_t tokens) {
  const int64_t width = settings.width;
  const int64_t all_heads = settings.heads * settings.head_dim;
  blueprint.add_weight(block + ".norm1.weight", {width});
  add_qkv(blueprint, block + ".attn", kOwnQkv, {width, all_heads, false}, settings.head_dim);
  blueprint.add_linear(block + ".attn.to_out.0", {all_heads, width, false, Split::row});
  blueprint.add_weight(block + ".norm2.weight", {width});
  add_gated_linears(blueprint, block + ".ff.net.0.proj", block + ".ff.net.2", width,
                    settings.feed_forward_width);

  blueprint.tap_elements += tokens * ((8 * width) + (5 * (all_heads + settings.feed_forward_width)));
  blueprint.block_tap_elements += tokens * width;
}

Blueprint describe(ConfigReader& config, InputReader& inputs) {
  const Settings settings = read_settings(config);
  const Lengths lengths = read_inputs(inputs, settings);
  const int64_t width = settings.width;
  const int64_t modulation_width = 6 * kModalities * width;

  Blueprint blueprint{.heads = settings.heads};
  add_float32_linear(blueprint, "proj_in", settings.video_features, width);
  add_float32_linear(blueprint, "audio_proj_in", settings.audio_channels, width);
  blueprint.add_linear("context_embedder", {settings.text_channels, width, true, Split::column_gathered});
  add_float32_linear(blueprint, "time_embedder.linear_1", settings.time_channels, settings.time_hidden_width);
  add_float32_linear(blueprint, "time_embedder.linear_2", settings.time_hidden_width, settings.time_width);
  for (int64_t i = 0; i < settings.refiner_layers; ++i) {
    add_block(blueprint, fmt::format("token_refiner.refiner_blocks.{}", i), settings, lengths.text);
  }
  blueprint.add_weight("token_refiner.final_norm.weight", {width});
  for (int64_t i = 0; i < settings.layers; ++i) {
    const std::string block = fmt::format("transformer_blocks.{}", i);
    add_block(blueprint, block, settings, lengths.packed);
    blueprint.add_linear(block + ".adaln_proj.linear", {settings.time_width, modulation_width});
  }
  blueprint.add_weight("norm_out.norm.weight", {width});
  blueprint.add_linear("norm_out.linear", {settings.time_width, 2 * width});
  add_float32_linear(blueprint, "proj_out", width, settings.video_features);
  add_float32_linear(blueprint, "audio_proj_out", width, settings.audio_channels);

  blueprint.tap_elements +=
      (4 * lengths.packed * width) + (2 * settings.layers * lengths.timesteps * modulation_width);
  blueprint.block_tap_elements += 3 * lengths.packed * width;
  return blueprint;
}

}  // namespace

Settings read_settings(ConfigReader& config) {
  constexpr int64_t kLongestPatchSide = 1024;
  Settings settings;
  settings.heads = config.integer("num_attention_heads", 56);
  settings.head_dim = config.integer("attention_head_dim", 128);
  settings.width = config.integer("hidden_size", 5376);
  settings.layers = config.integer("num_layers", 50);
  settings.refiner_layers = config.integer("num_refiner_layers", 2, 0);
  settings.feed_forward_width = config.integer("ffn_dim", 14336);
  const int64_t video_channels = config.integer("in_channels", 24);
  settings.audio_channels = config.integer("audio_in_channels", 32);
  const std::vector<int64_t> patch = config.integers("patch_size", {1, 2, 2});
  settings.text_channels = config.integer("text_dim", 5120);
  settings.time_channels = config.integer("freq_dim", 256, 2);
  settings.time_hidden_width = config.integer("time_embed_hidden_dim", 5376);
  settings.time_width = config.integer("time_embed_dim", 2688);
  settings.rotary_frequencies = config.integer("rope_freq_dim", 16);
  settings.rotary_base = config.number("rope_theta", 10000);
  settings.epsilon = config.number("norm_eps", 1e-5);
  settings.head_epsilon = config.number("qk_norm_eps", 1e-5);
  settings.final_epsilon = config.number("final_norm_eps", 1e-5);

  config.require(
      patch.size() == 3 && std::ranges::max(patch) <= kLongestPatchSide, "patch_size",
      fmt::format("'patch_size' must be [frames, rows, columns], each at most {}", kLongestPatchSide));
  const int64_t turned = 2 * kPositionAxes * settings.rotary_frequencies;
  config.require(turned <= settings.head_dim, "rope_freq_dim",
                 fmt::format("'rope_freq_dim' {} rotates {} channels of a head, and attention_head_dim is {}",
                             settings.rotary_frequencies, turned, settings.head_dim));
  config.finish();
  settings.video_features = video_channels * element_count(patch);
  return settings;
}

Family family() {
  return {"minimax_h3", "MiniMaxH3Transformer3DModel", describe, starter(),
          /*weights_depend_only_on_config=*/true};
}

const FamilyRegistration kFamily(family());

}  // namespace lockstep::minimax_h3
