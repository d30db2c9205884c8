#pragma once

// The Mochi families: diffusers' MochiTransformer3DModel, and one MochiTransformerBlock.

#include "family/family.h"

namespace lockstep::mochi {

// The number of heads in the attention that pools the prompt.
inline constexpr int64_t kPoolHeads = 8;

struct BlockSettings {
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t text_width = 0;
  // `context_pre_only`: the text supplies keys and values, but the block does not update it.
  bool text_is_final = false;
  double epsilon = 1e-6;

  int64_t width() const { return heads * head_dim; }
};

struct Settings {
  BlockSettings every_block;
  int64_t layers = 0;
  int64_t patch = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t text_channels = 0;
  int64_t time_channels = 0;

  BlockSettings block(int64_t index) const {
    BlockSettings settings = every_block;
    settings.text_is_final = index == layers - 1;
    return settings;
  }
};

Settings read_settings(ConfigReader& config);
BlockSettings read_block_settings(ConfigReader& config);

Starter starter();
Starter block_starter();
Family family();
Family block_family();

}  // namespace lockstep::mochi
