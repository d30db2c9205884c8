// The forward pass of Qwen-Image.

#include <algorithm>

#include "layers/attention.h"
#include "layers/call.h"
#include "layers/embeddings.h"
#include "layers/feed_forward.h"
#include "layers/forwards.h"
#include "layers/heads.h"
#include "layers/linear.h"
#include "layers/modulation.h"
#include "layers/norms.h"
#include "layers/sequence.h"
#include "qwen_image/family.h"

namespace lockstep::qwen_image {
namespace {

constexpr double kEpsilon = 1e-6;

// The inputs of every block besides the two streams.
struct Conditions {
  // With `zero_cond_t`, the image stream has a second row per sample: the embedding of timestep zero.
  Streams<Activation> time;
  // [batch, this rank's image tokens, 1]: true where that second row applies. Otherwise undefined.
  at::Tensor is_condition;
  Streams<at::Tensor> turns;
  // Over [text, image], or undefined.
  at::Tensor key_mask;

  auto tensors() { return std::tie(time, is_condition, turns, key_mask); }
};

// The rotations of one axis for positions `first` to `first + count - 1`.
at::Tensor axis_turns(int64_t first, int64_t count, int64_t channels) {
  constexpr double kBase = 10000;
  const at::Tensor frequencies =
      at::pow(kBase, at::arange(0, channels, 2, at::kFloat) / channels).reciprocal();
  const at::Tensor angles = at::outer(at::arange(first, first + count, at::kFloat), frequencies);
  return at::polar(at::ones_like(angles), angles);
}

// Rows and columns count from an image's centre, and each image starts a frame later than the last.
// The text runs along the diagonal, beyond every image.
Streams<at::Tensor> rotary_tables(const Module& module, const Settings& settings,
                                  const std::vector<Grid>& grids, const Tokens& text) {
  std::vector<at::Tensor> images;
  int64_t text_start = 0;
  for (const Grid& grid : grids) {
    const auto& [frames, rows, columns] = grid;
    const Grid first{std::ssize(images), (rows / 2) - rows, (columns / 2) - columns};
    std::vector<at::Tensor> axes;
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      Shape along{1, 1, 1, -1};
      along[axis] = grid[axis];
      const at::Tensor turns = axis_turns(first[axis], grid[axis], settings.rotary_dims[axis]);
      axes.push_back(turns.view(along).expand({frames, rows, columns, -1}));
    }
    images.push_back(at::cat(axes, -1).flatten(0, 2));
    text_start = std::max({text_start, rows / 2, columns / 2});
  }
  std::vector<at::Tensor> diagonal;
  diagonal.reserve(settings.rotary_dims.size());
  for (const int64_t channels : settings.rotary_dims)
    diagonal.push_back(axis_turns(text_start, text.total(), channels));

  const at::Device device = module.context().device;
  Streams<at::Tensor> turns{at::cat(images).to(device), at::cat(diagonal, -1).to(device)};
  module.returns_all({Activation::shared(turns.image), {turns.text, false, Tokens{text.segments}}});
  return turns;
}

Activation embed_time(const Module& module, const Settings& settings, const Arguments& arguments) {
  constexpr double kTimeScale = 1000;
  const at::ScalarType dtype = module.context().dtype;
  at::Tensor timestep = arguments.tensor("timestep").to(dtype);
  if (settings.zero_cond_t) timestep = at::stack({timestep, at::zeros_like(timestep)}, 1).flatten();

  const Activation waves =
      module["time_proj"].returns({sinusoidal_embedding(timestep, kTimeChannels, kTimeScale)});
  Activation time = timestep_perceptron(module["timestep_embedder"], waves.with(waves.values.to(dtype)));
  if (settings.additional_t_cond) {
    const Module table = module["addition_t_embedding"];
    const at::Tensor choice = arguments.tensor("additional_t_cond").to(at::kLong);
    time.values = time.values + table.returns({at::embedding(table.weight(), choice)}).values;
  }
  return module.returns(time);
}

at::Tensor condition_tokens(const Json& shapes, int64_t tokens, at::Device device) {
  std::vector<at::Tensor> samples;
  for (const Json& entry : shapes) {
    const auto [frames, rows, columns] = read_grids(entry).front();
    samples.push_back(at::arange(tokens) >= frames * rows * columns);
  }
  return at::stack(samples).unsqueeze(-1).to(device);
}

// Returns the attention's modulation, then the feed-forward's.
std::array<Modulation, 2> modulations(const Module& module, const Activation& time,
                                      const at::Tensor& is_condition) {
  at::Tensor rows = module.returns(linear(module[1], silu(module[0], time))).values.unsqueeze(1);
  if (is_condition.defined()) {
    const at::Tensor pairs = rows.unflatten(0, {-1, 2});
    rows = at::where(is_condition, pairs.select(1, 1), pairs.select(1, 0));
  }
  return block_modulations(rows);
}

Streams<Activation> attend(const Module& module, const Settings& settings, const Streams<Activation>& x,
                           const Conditions& conditions) {
  const auto prepared = [&](const QkvNames& names, Qkv qkv, const at::Tensor& turns) {
    return prepare_heads(module, {names, NormProblem::Kind::rms, kEpsilon, Rotation::of_pairs(turns)},
                         std::move(qkv));
  };
  Qkv image_qkv = project_heads(module, kOwnQkv, x.image, settings.head_dim);
  Qkv text_qkv = project_heads(module, kAddedQkv, x.text, settings.head_dim);
  const Heads image = prepared(kOwnQkv, std::move(image_qkv), conditions.turns.image);
  const Heads text = prepared(kAddedQkv, std::move(text_qkv), conditions.turns.text);

  const auto [attended_text, attended_image] = joint_attention(module, text, image, conditions.key_mask);
  Streams<Activation> result{dropout(module["to_out.1"], linear(module["to_out.0"], attended_image)),
                             linear(module["to_add_out"], attended_text)};
  module.returns_all({result.image, result.text});
  return result;
}

Streams<Activation> block(const Module& module, const Settings& settings, Streams<Activation> x,
                          const Conditions& conditions) {
  const auto image = modulations(module["img_mod"], conditions.time.image, conditions.is_condition);
  const auto text = modulations(module["txt_mod"], conditions.time.text, {});
  const auto normalised = [&](const char* norm, const Activation& stream, const Modulation& by) {
    return modulate(layer_norm(module[norm], stream, kEpsilon), by.shift, by.scale);
  };

  const Streams<Activation> attended =
      call_module(attend, module["attn"], settings,
                  Streams<Activation>{normalised("img_norm1", x.image, image[0]),
                                      normalised("txt_norm1", x.text, text[0])},
                  conditions);
  x.image = add_gated(x.image, image[0].gate, attended.image);
  x.text = add_gated(x.text, text[0].gate, attended.text);

  x.image = add_gated(x.image, image[1].gate,
                      gelu_feed_forward(module["img_mlp"], normalised("img_norm2", x.image, image[1])));
  x.text = add_gated(x.text, text[1].gate,
                     gelu_feed_forward(module["txt_mlp"], normalised("txt_norm2", x.text, text[1])));

  x = {clip_float16(x.image), clip_float16(x.text)};
  module.returns_all({x.text, x.image});
  return x;
}

Conditions conditions_for(const Module& model, const Settings& settings, const Arguments& arguments,
                          const Streams<Activation>& x) {
  const Json& shapes = arguments.plain("img_shapes");
  const int64_t image_tokens = x.image.token_layout().total();
  const at::Device device = model.context().device;

  Conditions conditions;
  const Activation time = embed_time(model["time_text_embed"], settings, arguments);
  conditions.time = {time, time};
  if (settings.zero_cond_t) {
    conditions.time.text = time.with(time.values.unflatten(0, {-1, 2}).select(1, 0).contiguous());
    conditions.is_condition =
        rows_for(model.mesh(), x.image, condition_tokens(shapes, image_tokens, device), 1);
  }
  // As in diffusers, the first sample's grids apply to the whole batch.
  conditions.turns =
      rotary_tables(model["pos_embed"], settings, read_grids(shapes[0]), x.text.token_layout());
  if (arguments.has("encoder_hidden_states_mask")) {
    const at::Tensor text_mask = arguments.tensor("encoder_hidden_states_mask").to(at::kBool);
    conditions.key_mask = at::cat({text_mask, text_mask.new_ones({text_mask.size(0), image_tokens})}, 1);
  }
  return conditions;
}

void forward(const Module& model, const Settings& settings, const Arguments& arguments) {
  Mesh& mesh = model.mesh();
  Streams<Activation> x{shard_tokens(mesh, arguments.stream("hidden_states")),
                        shard_tokens(mesh, arguments.stream("encoder_hidden_states"))};
  x.image = linear(model["img_in"], x.image);
  x.text = linear(model["txt_in"], rms_norm(model["txt_norm"], x.text, kEpsilon));
  const Conditions conditions = conditions_for(model, settings, arguments, x);

  std::vector<Activation> controls;
  if (arguments.has("controlnet_block_samples")) controls = arguments.streams("controlnet_block_samples");
  for (int64_t i = 0; i < settings.layers; ++i) {
    x = call_module(block, model["transformer_blocks"][i], settings, x, conditions);
    if (controls.empty()) continue;
    const int64_t blocks_for_each = (settings.layers + std::ssize(controls) - 1) / std::ssize(controls);
    x.image.values = x.image.values + rows_for(mesh, x.image, controls[i / blocks_for_each].values, 1);
  }

  x.image = adaptive_layer_norm(model["norm_out"], x.image, conditions.time.text, kEpsilon);
  model.returns(gather_tokens(mesh, linear(model["proj_out"], x.image)));
}

Forward make_forward(ConfigReader& config) {
  return [settings = read_settings(config)](const Module& model, const Arguments& arguments) {
    forward(model, settings, arguments);
  };
}

[[gnu::init_priority(1000)]] const ForwardRegistration kForward("qwen_image", make_forward);

}  // namespace
}  // namespace lockstep::qwen_image
