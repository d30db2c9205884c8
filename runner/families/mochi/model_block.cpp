#include "mochi/model_block.h"

#include "layers/attention.h"
#include "layers/call.h"
#include "layers/feed_forward.h"
#include "layers/forwards.h"
#include "layers/heads.h"
#include "layers/linear.h"
#include "layers/norms.h"
#include "layers/sequence.h"
#include "layers/tensors.h"

namespace lockstep::mochi {
namespace {

// Runs `module`'s `norm` and applies a factor of [batch, channels], both in float32 or wider.
Activation scaled_rms(const Module& module, const Activation& x, const at::Tensor& factor, double epsilon) {
  const Activation unit = rms_norm(module["norm"], x.with(upcast(x.values)), epsilon);
  return x.with((unit.values * factor.unsqueeze(1)).to(x.values.scalar_type()));
}

// A normalised stream, and the [batch, channels] gates and scale for the rest of the block.
struct NormOutput {
  Activation normalised;
  at::Tensor attention_gate;
  at::Tensor feed_forward_scale;
  at::Tensor feed_forward_gate;
};

NormOutput modulated_norm(const Module& module, const Activation& x, const Activation& time, double epsilon) {
  const std::vector<at::Tensor> rows =
      linear(module["linear"], silu(module["silu"], time)).values.chunk(4, 1);
  NormOutput normed{scaled_rms(module, x, 1 + upcast(rows[0]), epsilon), rows[1], rows[2], rows[3]};
  module.returns_all({normed.normalised, time.with(rows[1]), time.with(rows[2]), time.with(rows[3])});
  return normed;
}

// For a stream that ends at the attention, and so needs no gates.
NormOutput final_modulated_norm(const Module& module, const Activation& x, const Activation& time,
                                double epsilon) {
  const at::Tensor scale = linear(module["linear_1"], silu(module["silu"], time)).values;
  const Module norm = module["norm"];
  return {module.returns(norm.returns(scaled_rms(norm, x, 1 + upcast(scale), epsilon)))};
}

Streams<Activation> attend(const Module& module, const BlockSettings& settings, const Streams<Activation>& x,
                           const Conditions& conditions) {
  constexpr double kHeadEpsilon = 1e-5;
  const auto heads = [&](const QkvNames& names, const Activation& stream, const Rotation& rotation) {
    return prepare_heads(module, {names, NormProblem::Kind::wide_rms, kHeadEpsilon, rotation},
                         project_heads(module, names, stream, settings.head_dim));
  };
  const Heads video = heads(kOwnQkv, x.image, Rotation::of(Rotation::Kind::neighbours, conditions.angles));
  const Heads text = heads(kAddedQkv, x.text, {});

  const at::Tensor& prompt = conditions.prompt_mask;
  const at::Tensor key_mask =
      at::cat({prompt.new_ones({prompt.size(0), x.image.token_layout().total()}), prompt}, 1);
  const auto [attended_video, attended_text] = joint_attention(module, video, text, key_mask);

  // diffusers drops masked tokens before the attention and pads the result at its end, so the rows after a
  // hole in the mask move forward.
  Streams<Activation> result{dropout(module["to_out.1"], linear(module["to_out.0"], attended_video)),
                             compact_tokens(module.mesh(), attended_text, prompt)};
  if (!settings.text_is_final) result.text = linear(module["to_add_out"], result.text);
  module.returns_all({result.image, result.text});
  return result;
}

// Adds the attention's result and then the feed-forward's to the stream whose modules end in `suffix`.
Activation update(const Module& block, const std::string& suffix, Activation x, const Activation& attended,
                  const NormOutput& normed, double epsilon) {
  const auto normalised = [&](const char* name, const Activation& input, const at::Tensor& factor) {
    const Module norm = block[name + suffix];
    return norm.returns(scaled_rms(norm, input, factor, epsilon));
  };
  x.values = x.values + normalised("norm2", attended, normed.attention_gate.tanh()).values;
  const Activation fed = swiglu_feed_forward(block["ff" + suffix],
                                             normalised("norm3", x, 1 + upcast(normed.feed_forward_scale)));
  return x.with(x.values + normalised("norm4", fed, normed.feed_forward_gate.tanh()).values);
}

void forward_alone(const Module& model, const BlockSettings& settings, const Arguments& arguments) {
  Mesh& mesh = model.mesh();
  Conditions conditions{{arguments.tensor("temb").to(model.context().dtype)},
                        arguments.tensor("encoder_attention_mask").to(at::kBool)};
  if (arguments.has("image_rotary_emb")) {
    const std::vector<at::Tensor> tables = arguments.tensors("image_rotary_emb");
    conditions.angles = {tables[0].unsqueeze(0), tables[1].unsqueeze(0)};
  }
  const Streams<Activation> x = block(model, settings,
                                      {shard_tokens(mesh, arguments.stream("hidden_states")),
                                       shard_tokens(mesh, arguments.stream("encoder_hidden_states"))},
                                      conditions);
  model.returns_all({gather_tokens(mesh, x.image), gather_tokens(mesh, x.text)});
}

Forward make_block_forward(ConfigReader& config) {
  return [settings = read_block_settings(config)](const Module& model, const Arguments& arguments) {
    forward_alone(model, settings, arguments);
  };
}

[[gnu::init_priority(1000)]] const ForwardRegistration kBlockForward("mochi_block", make_block_forward);

}  // namespace

Streams<Activation> block(const Module& module, const BlockSettings& settings, Streams<Activation> x,
                          const Conditions& conditions) {
  const double epsilon = settings.epsilon;
  const NormOutput video = modulated_norm(module["norm1"], x.image, conditions.time, epsilon);
  const NormOutput text = (settings.text_is_final ? final_modulated_norm : modulated_norm)(
      module["norm1_context"], x.text, conditions.time, epsilon);
  const Streams<Activation> attended = call_module(
      attend, module["attn1"], settings, Streams<Activation>{video.normalised, text.normalised}, conditions);
  x.image = update(module, "", x.image, attended.image, video, epsilon);
  if (!settings.text_is_final) x.text = update(module, "_context", x.text, attended.text, text, epsilon);
  return x;
}

}  // namespace lockstep::mochi
