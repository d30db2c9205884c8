// The forward pass of Mochi. Its transformer block is in model_block.cpp.

#include <cmath>

#include "layers/attention.h"
#include "layers/autocast.h"
#include "layers/call.h"
#include "layers/embeddings.h"
#include "layers/forwards.h"
#include "layers/linear.h"
#include "layers/modulation.h"
#include "layers/sequence.h"
#include "mochi/model_block.h"

namespace lockstep::mochi {
namespace {

// How many tokens the video has along each axis.
struct Grid {
  int64_t frames = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Attention pooling to one row per prompt: the mean of the real tokens attends to itself and to those tokens.
Activation pool(const Module& module, const Activation& prompt, const at::Tensor& mask) {
  const at::Tensor weights = mask.unsqueeze(-1).to(prompt.values.scalar_type());
  const at::Tensor mean = (prompt.values * (weights / weights.sum(1, true).clamp_min(1))).sum(1, true);
  const Activation keys_and_values =
      linear(module["to_kv"], join_tokens({{mean, true, Tokens{{Segment{1}}}}, prompt}));
  const Activation query = linear(module["to_q"], {mean.squeeze(1)});

  const std::vector<at::Tensor> halves = keys_and_values.values.chunk(2, -1);
  Qkv qkv{query.with(query.values.unsqueeze(1)), keys_and_values.with(halves[0]),
          keys_and_values.with(halves[1])};
  for (Activation& part : qkv) part = split_heads(part, mean.size(-1) / kPoolHeads);
  const at::Tensor key_mask = at::cat({mask.new_ones({mask.size(0), 1}), mask}, 1).to(at::kBool);
  return module.returns(linear(module["to_out"], {attention(module, qkv, key_mask).values.squeeze(1)}));
}

struct Embedded {
  Activation time;
  Activation text;
};

Embedded embed_time_and_prompt(const Module& module, const Settings& settings, const Arguments& arguments) {
  const Activation waves = module["time_proj"].returns(
      {sinusoidal_embedding(arguments.tensor("timestep"), settings.time_channels, 1)});
  const Activation time =
      timestep_perceptron(module["timestep_embedder"], waves.with(waves.values.to(module.context().dtype)));
  const Activation prompt = arguments.stream("encoder_hidden_states");
  const Activation pooled =
      call_module(pool, module["pooler"], prompt, arguments.tensor("encoder_attention_mask"));
  Embedded embedded{time.with(time.values + pooled.values),
                    linear(module["caption_proj"], shard_tokens(module.mesh(), prompt))};
  module.returns_all({embedded.time, embedded.text});
  return embedded;
}

// [batch, channels, frames, height, width] to [batch, tokens, width]. The modules see each frame as a sample.
Activation embed_patches(const Module& module, const Settings& settings, const at::Tensor& video) {
  const Module convolution = module["proj"];
  const at::Tensor frames = video.transpose(1, 2).flatten(0, 1).clone(at::MemoryFormat::Contiguous);
  const Activation maps = convolution.returns({at::conv2d(
      frames, convolution.weight(), convolution.weight("bias"), {settings.patch, settings.patch})});
  const at::Tensor patches = module.returns({maps.values.flatten(2).transpose(1, 2)}).values;
  const at::Tensor tokens = patches.contiguous().view({video.size(0), -1, patches.size(-1)});
  return {tokens, true, Tokens{{Segment{tokens.size(1)}}}};
}

// The centres of `count` cells of the given size, around zero.
at::Tensor cell_centres(int64_t count, double size) {
  const double reach = static_cast<double>(count) * size / 2;
  const at::Tensor edges = at::linspace(-reach, reach, count + 1, at::kFloat);
  return (edges.narrow(0, 0, count) + edges.narrow(0, 1, count)) / 2;
}

// Each head has its own learned frequencies. Frames of every shape are scaled to the same area.
Angles rotary_angles(const Module& module, const at::Tensor& frequencies, const Grid& grid) {
  constexpr double kFrameArea = 192 * 192;
  const double cell = std::sqrt(kFrameArea / static_cast<double>(grid.rows * grid.columns));
  const at::Tensor positions = at::cartesian_prod(
      {at::arange(grid.frames, at::kFloat), cell_centres(grid.rows, cell), cell_centres(grid.columns, cell)});
  // Computed on the CPU in float32, because the angles are large and would magnify any other rounding.
  const WithoutAutocast in_float32;
  const at::Tensor angles =
      at::einsum("ta,ahf->thf", {positions, frequencies.to(at::kCPU, at::kFloat)}).unsqueeze(0);
  const at::Tensor cos = angles.cos().to(frequencies.device());
  const at::Tensor sin = angles.sin().to(frequencies.device());
  module.returns_all({Activation::shared(cos[0]), Activation::shared(sin[0])});
  return {cos, sin};
}

// [batch, tokens, patch × patch × channels] to [batch, channels, frames, height, width].
at::Tensor unpatchify(const at::Tensor& tokens, const Settings& settings, const Grid& grid) {
  const int64_t patch = settings.patch;
  return tokens.reshape({-1, grid.frames, grid.rows, grid.columns, patch, patch, settings.out_channels})
      .permute({0, 6, 1, 2, 4, 3, 5})
      .reshape({-1, settings.out_channels, grid.frames, grid.rows * patch, grid.columns * patch});
}

Streams<Activation> tapped_block(const Module& module, const BlockSettings& settings, Streams<Activation> x,
                                 const Conditions& conditions) {
  x = block(module, settings, x, conditions);
  module.returns_all({x.image, x.text});
  return x;
}

void forward(const Module& model, const Settings& settings, const Arguments& arguments) {
  constexpr double kFinalEpsilon = 1e-6;
  Mesh& mesh = model.mesh();
  const at::Tensor video = arguments.tensor("hidden_states").to(model.context().dtype);
  const Grid grid{video.size(2), video.size(3) / settings.patch, video.size(4) / settings.patch};

  const auto [time, text] = embed_time_and_prompt(model["time_embed"], settings, arguments);
  Streams<Activation> x{shard_tokens(mesh, call_module(embed_patches, model["patch_embed"], settings, video)),
                        text};
  const Conditions conditions{
      time, arguments.tensor("encoder_attention_mask").to(at::kBool),
      call_module(rotary_angles, model["rope"], model.weight("pos_frequencies"), grid)};
  for (int64_t i = 0; i < settings.layers; ++i)
    x = call_module(tapped_block, model["transformer_blocks"][i], settings.block(i), x, conditions);

  x.image = adaptive_layer_norm(model["norm_out"], x.image, time, kFinalEpsilon);
  model.returns({unpatchify(gather_tokens(mesh, linear(model["proj_out"], x.image)).values, settings, grid)});
}

Forward make_forward(ConfigReader& config) {
  return [settings = read_settings(config)](const Module& model, const Arguments& arguments) {
    forward(model, settings, arguments);
  };
}

[[gnu::init_priority(1000)]] const ForwardRegistration kForward("mochi", make_forward);

}  // namespace
}  // namespace lockstep::mochi
