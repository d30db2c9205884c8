// The forward pass of FLUX.2.

#include "flux2/family.h"
#include "layers/attention.h"
#include "layers/call.h"
#include "layers/embeddings.h"
#include "layers/feed_forward.h"
#include "layers/forwards.h"
#include "layers/heads.h"
#include "layers/linear.h"
#include "layers/modulation.h"
#include "layers/norms.h"
#include "layers/packed.h"
#include "layers/rotary.h"
#include "layers/sequence.h"

namespace lockstep::flux2 {
namespace {

// The inputs of every block besides the tokens. All blocks of one kind share a modulation.
struct Conditions {
  Streams<std::array<Modulation, 2>> double_modulation;
  Modulation single_modulation;
  Streams<Angles> angles;
  // Both over [text, image]. The mask may be undefined.
  Angles joint_angles;
  at::Tensor key_mask;

  auto tensors() { return std::tie(double_modulation, single_modulation, angles, joint_angles, key_mask); }
};

Activation embed_time(const Module& module, const Settings& settings, const Arguments& arguments) {
  const at::ScalarType dtype = module.context().dtype;
  const auto embed = [&](const char* embedder, const char* input) {
    // Scaled in the model's own dtype, so bfloat16 moves a timestep by up to 2 in 1,000.
    const at::Tensor scaled = arguments.tensor(input).to(dtype) * 1000;
    const Activation waves =
        module["time_proj"].returns({sinusoidal_embedding(scaled, settings.time_channels, 1)});
    return timestep_perceptron(module[embedder], waves.with(waves.values.to(dtype)));
  };
  Activation time = embed("timestep_embedder", "timestep");
  if (settings.embeds_guidance && arguments.has("guidance")) {
    time.values = time.values + embed("guidance_embedder", "guidance").values;
  }
  return module.returns(time);
}

// [batch, 1, channels]
at::Tensor modulation_rows(const Module& module, const Activation& time) {
  return module.returns(linear(module["linear"], silu(module["act_fn"], time))).values.unsqueeze(1);
}

// Rotates each sample by its own ids. diffusers uses the first sample's ids for the whole batch.
Angles rotary_angles(const Module& module, const Settings& settings, const at::Tensor& ids,
                     const Tokens& tokens) {
  const int64_t samples = ids.dim() == 3 ? ids.size(0) : 1;
  const at::Tensor positions = ids.cpu().to(at::kFloat).to(at::kDouble).flatten(0, -2);
  std::vector<at::Tensor> axes;
  for (const int64_t channels : settings.rotary_dims) {
    const at::Tensor frequencies =
        at::pow(settings.rotary_base, at::arange(0, channels, 2, at::kDouble) / channels).reciprocal();
    axes.push_back(at::outer(positions.select(1, std::ssize(axes)), frequencies));
  }
  const at::Tensor angles = at::cat(axes, 1).unflatten(0, {samples, tokens.total(), 1});
  const at::Tensor cos = angles.cos().to(module.context().device, at::kFloat);
  const at::Tensor sin = angles.sin().to(module.context().device, at::kFloat);

  // The tap repeats each angle for both channels of a pair, as diffusers' module does.
  const auto columns = [](const at::Tensor& table) { return table.flatten(0, 2).repeat_interleave(2, 1); };
  const Activation table{columns(cos), samples > 1, Tokens{tokens.segments}, {}, samples > 1};
  module.returns_all({table, table.with(columns(sin))});
  return {cos, sin};
}

at::Tensor join_tables(const at::Tensor& text, const at::Tensor& image) {
  const int64_t samples = std::max(text.size(0), image.size(0));
  return at::cat({text.expand({samples, -1, -1, -1}), image.expand({samples, -1, -1, -1})}, 1);
}

Activation swiglu(const Module& module, const Activation& gate, const Activation& value) {
  return module.returns(gate.with(silu(module["gate_fn"], gate).values * value.values));
}

Activation feed_forward(const Module& module, const Activation& x) {
  const std::vector<Activation> halves = packed_linear(module["linear_in"], x);
  return module.returns(linear(module["linear_out"], swiglu(module["act_fn"], halves[0], halves[1])));
}

HeadSteps head_steps(const QkvNames& names, const Settings& settings, const Angles& angles) {
  return {names, NormProblem::Kind::wide_rms, settings.epsilon, {Rotation::Kind::neighbours, angles}};
}

Streams<Activation> attend(const Module& module, const Settings& settings, const Streams<Activation>& x,
                           const Conditions& conditions) {
  Qkv image_qkv = project_heads(module, kOwnQkv, x.image, settings.head_dim);
  Qkv text_qkv = project_heads(module, kAddedQkv, x.text, settings.head_dim);
  const Heads image =
      prepare_heads(module, head_steps(kOwnQkv, settings, conditions.angles.image), std::move(image_qkv));
  const Heads text =
      prepare_heads(module, head_steps(kAddedQkv, settings, conditions.angles.text), std::move(text_qkv));

  const auto [attended_text, attended_image] = joint_attention(module, text, image, conditions.key_mask);
  Streams<Activation> result;
  result.text = linear(module["to_add_out"], attended_text);
  result.image = dropout(module["to_out.1"], linear(module["to_out.0"], attended_image));
  module.returns_all({result.image, result.text});
  return result;
}

Streams<Activation> double_block(const Module& module, const Settings& settings, Streams<Activation> x,
                                 const Conditions& conditions) {
  const auto& [image, text] = conditions.double_modulation;
  const auto normalised = [&](const char* norm, const Activation& stream, const Modulation& by) {
    return modulate(layer_norm(module[norm], stream, settings.epsilon), by.shift, by.scale);
  };

  const Streams<Activation> attended =
      call_module(attend, module["attn"], settings,
                  Streams<Activation>{normalised("norm1", x.image, image[0]),
                                      normalised("norm1_context", x.text, text[0])},
                  conditions);
  x.image = add_gated(x.image, image[0].gate, attended.image);
  x.text = add_gated(x.text, text[0].gate, attended.text);

  x.image = add_gated(x.image, image[1].gate,
                      call_module(feed_forward, module["ff"], normalised("norm2", x.image, image[1])));
  x.text = clip_float16(add_gated(
      x.text, text[1].gate,
      call_module(feed_forward, module["ff_context"], normalised("norm2_context", x.text, text[1]))));
  module.returns_all({x.text, x.image});
  return x;
}

// The attention and the feed-forward run in parallel, and share one input linear and one output linear.
Activation attend_and_feed_forward(const Module& module, const Settings& settings, const Activation& x,
                                   const Conditions& conditions) {
  const std::vector<Activation> parts = packed_linear(module["to_qkv_mlp_proj"], x);
  Qkv qkv;
  for (size_t i = 0; i < qkv.size(); ++i) qkv[i] = split_heads(parts[i], settings.head_dim);
  qkv = join_heads(module,
                   {prepare_heads(module, head_steps(kOwnQkv, settings, conditions.joint_angles), qkv)});
  const Activation both = join_channels(
      {attention(module, qkv, conditions.key_mask), swiglu(module["mlp_act_fn"], parts[3], parts[4])});
  return module.returns(linear(module["to_out"], both));
}

Activation single_block(const Module& module, const Settings& settings, const Activation& x,
                        const Conditions& conditions) {
  const auto& [shift, scale, gate] = conditions.single_modulation;
  const Activation normalised = modulate(layer_norm(module["norm"], x, settings.epsilon), shift, scale);
  return module.returns(clip_float16(add_gated(
      x, gate, call_module(attend_and_feed_forward, module["attn"], settings, normalised, conditions))));
}

void forward(const Module& model, const Settings& settings, const Arguments& arguments) {
  Mesh& mesh = model.mesh();
  Conditions conditions;
  const Activation time = embed_time(model["time_guidance_embed"], settings, arguments);
  conditions.double_modulation = {
      block_modulations(modulation_rows(model["double_stream_modulation_img"], time)),
      block_modulations(modulation_rows(model["double_stream_modulation_txt"], time))};
  const std::vector<at::Tensor> single =
      modulation_rows(model["single_stream_modulation"], time).chunk(3, -1);
  conditions.single_modulation = {single[0], single[1], single[2]};

  Streams<Activation> x{
      linear(model["x_embedder"], shard_tokens(mesh, arguments.stream("hidden_states"))),
      linear(model["context_embedder"], shard_tokens(mesh, arguments.stream("encoder_hidden_states")))};

  conditions.angles = {
      rotary_angles(model["pos_embed"], settings, arguments.tensor("img_ids"), x.image.token_layout()),
      rotary_angles(model["pos_embed"], settings, arguments.tensor("txt_ids"), x.text.token_layout())};
  const auto& [image, text] = conditions.angles;
  conditions.joint_angles = {join_tables(text.cos, image.cos), join_tables(text.sin, image.sin)};
  if (arguments.has(kMask)) conditions.key_mask = arguments.tensor(kMask).flatten(1);

  for (int64_t i = 0; i < settings.double_layers; ++i) {
    x = call_module(double_block, model["transformer_blocks"][i], settings, x, conditions);
  }
  Activation joint = join_tokens({x.text, x.image});
  for (int64_t i = 0; i < settings.single_layers; ++i) {
    joint = call_module(single_block, model["single_transformer_blocks"][i], settings, joint, conditions);
  }

  const Range image_segments{std::ssize(x.text.token_layout().segments),
                             std::ssize(joint.token_layout().segments)};
  x.image = adaptive_layer_norm(model["norm_out"], segments_of(mesh, joint, image_segments), time,
                                settings.epsilon);
  model.returns(gather_tokens(mesh, linear(model["proj_out"], x.image)));
}

Forward make_forward(ConfigReader& config) {
  return [settings = read_settings(config)](const Module& model, const Arguments& arguments) {
    forward(model, settings, arguments);
  };
}

[[gnu::init_priority(1000)]] const ForwardRegistration kForward("flux2", make_forward);

}  // namespace
}  // namespace lockstep::flux2
