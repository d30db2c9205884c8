// The forward pass of MiniMax H3.

#include <optional>

#include "layers/attention.h"
#include "layers/call.h"
#include "layers/embeddings.h"
#include "layers/feed_forward.h"
#include "layers/forwards.h"
#include "layers/heads.h"
#include "layers/linear.h"
#include "layers/modulation.h"
#include "layers/norms.h"
#include "layers/rotary.h"
#include "layers/sequence.h"
#include "layers/tensors.h"
#include "minimax_h3/family.h"

namespace lockstep::minimax_h3 {
namespace {

// The inputs of every block besides the packed sequence. All samples share them.
struct Conditions {
  // One row for each distinct timestep, activated in float32 and only then rounded.
  Activation time;
  // For each token on this rank, its row in the modulation table, which has one per timestep and modality.
  at::Tensor modulation_rows;
  Angles angles;

  auto tensors() { return std::tie(time, modulation_rows, angles); }
};

// The dtype of the modules that stay in float32. In an oracle it is float64.
at::ScalarType wide_dtype(const Module& module) {
  return at::promote_types(module.context().dtype, at::kFloat);
}

at::Tensor indices(const Arguments& arguments, const char* name) {
  return arguments.tensor(name).to(at::kLong);
}

Angles rotary_angles(const Module& module, const Settings& settings, const at::Tensor& position_ids) {
  const int64_t channels = 2 * settings.rotary_frequencies;
  const at::Tensor frequencies =
      at::pow(settings.rotary_base, at::arange(0, channels, 2, at::kFloat) / channels).reciprocal();
  const at::Tensor angles = (position_ids.to(at::kCPU, at::kFloat).unsqueeze(-1) * frequencies)
                                .flatten(1)
                                .unsqueeze(1)
                                .unsqueeze(0);
  const at::Tensor cos = angles.cos().to(module.context().device);
  const at::Tensor sin = angles.sin().to(module.context().device);
  // The tap repeats each angle for both channels of a pair, as diffusers' module does.
  const auto columns = [](const at::Tensor& table) {
    return Activation::shared(table.flatten(0, 2).repeat({1, 2}));
  };
  module.returns_all({columns(cos), columns(sin)});
  return {cos, sin};
}

Activation attend(const Module& module, const Settings& settings, const Activation& x,
                  const std::optional<Angles>& angles) {
  const HeadSteps steps{kOwnQkv, NormProblem::Kind::wide_rms, settings.head_epsilon,
                        Rotation::of(Rotation::Kind::halves, angles)};
  const Qkv qkv = join_heads(
      module, {prepare_heads(module, steps, project_heads(module, kOwnQkv, x, settings.head_dim))});
  return module.returns(dropout(module["to_out.1"], linear(module["to_out.0"], attention(module, qkv))));
}

// A text-only block, without timestep modulation or positions.
Activation refiner_block(const Module& module, const Settings& settings, Activation x) {
  const auto normalised = [&](const char* norm) { return wide_rms_norm(module[norm], x, settings.epsilon); };
  x.values =
      x.values + call_module(attend, module["attn"], settings, normalised("norm1"), std::nullopt).values;
  x.values = x.values + swiglu_feed_forward(module["ff"], normalised("norm2")).values;
  return module.returns(x);
}

Activation refine(const Module& module, const Settings& settings, Activation x) {
  for (int64_t i = 0; i < settings.refiner_layers; ++i)
    x = call_module(refiner_block, module["refiner_blocks"][i], settings, x);
  return module.returns(wide_rms_norm(module["final_norm"], x, settings.final_epsilon));
}

// Embeds the three streams and scatters their tokens into one sequence. Rows that no index selects stay zero.
Activation pack(const Module& model, const Settings& settings, const Arguments& arguments, int64_t rows) {
  const auto embed_latents = [&](const char* projection, const char* name) {
    const at::Tensor latents = arguments.tensor(name).to(wide_dtype(model), false, true);
    return linear(model[projection], {latents, true, arguments.tokens(name, 1)})
        .values.to(model.context().dtype);
  };
  const at::Tensor video = embed_latents("proj_in", "hidden_states");
  const at::Tensor audio = embed_latents("audio_proj_in", "audio_hidden_states");

  Activation text = shard_tokens(model.mesh(), arguments.stream("encoder_hidden_states"));
  text = refine(model["token_refiner"], settings, linear(model["context_embedder"], text));

  const at::Tensor packed = video.new_zeros({video.size(0), rows, settings.width});
  packed.index_copy_(1, indices(arguments, "text_indices"),
                     gather_tokens(model.mesh(), text).values.to(packed.scalar_type()));
  packed.index_copy_(1, indices(arguments, "video_indices"), video);
  packed.index_copy_(1, indices(arguments, "audio_indices"), audio);
  return {packed, true, Tokens{{Segment{rows}}}};
}

Activation embed_time(const Module& model, const Settings& settings, const at::Tensor& timesteps) {
  const Activation waves = model["time_proj"].returns(
      Activation::shared(sinusoidal_embedding(timesteps, settings.time_channels, 1)));
  const Activation time =
      timestep_perceptron(model["time_embedder"], waves.with(waves.values.to(wide_dtype(model))));
  return time.with(at::silu(time.values).to(model.context().dtype));
}

std::array<Modulation, 2> modulations(const Module& module, const Settings& settings,
                                      const Conditions& conditions) {
  const at::Tensor table = linear(module["linear"], conditions.time).values.view({-1, 6 * settings.width});
  std::vector<Activation> parts;
  for (const at::Tensor& part : table.chunk(6, -1)) parts.push_back(Activation::shared(part));
  module.returns_all(parts);
  return block_modulations(table.index_select(0, conditions.modulation_rows));
}

Activation block(const Module& module, const Settings& settings, Activation x, const Conditions& conditions) {
  const std::array<Modulation, 2> by = modulations(module["adaln_proj"], settings, conditions);
  const auto normalised = [&](const char* norm, const Modulation& modulation) {
    return modulate(wide_rms_norm(module[norm], x, settings.epsilon), modulation.shift, modulation.scale);
  };
  x = add_gated(x, by[0].gate,
                call_module(attend, module["attn"], settings, normalised("norm1", by[0]), conditions.angles));
  x = add_gated(x, by[1].gate, swiglu_feed_forward(module["ff"], normalised("norm2", by[1])));
  return module.returns(x);
}

// `timesteps` gives the row of `time` for each token on this rank.
Activation final_norm(const Module& module, const Settings& settings, const Activation& x,
                      const Activation& time, const at::Tensor& timesteps) {
  const std::vector<at::Tensor> shift_and_scale =
      linear(module["linear"], time).values.index_select(0, timesteps).chunk(2, -1);
  return module.returns(modulate(wide_rms_norm(module["norm"], x, settings.final_epsilon), shift_and_scale[0],
                                 shift_and_scale[1]));
}

void forward(const Module& model, const Settings& settings, const Arguments& arguments) {
  Mesh& mesh = model.mesh();
  const at::Tensor position_ids = arguments.tensor("position_ids");
  Conditions conditions;
  conditions.angles = rotary_angles(model["rope"], settings, position_ids);
  Activation x = shard_tokens(mesh, pack(model, settings, arguments, position_ids.size(0)));

  conditions.time = embed_time(model, settings, arguments.tensor("timestep"));
  const at::Tensor timesteps = rows_for(mesh, x, indices(arguments, "timestep_indices"));
  conditions.modulation_rows =
      (timesteps * kModalities) + rows_for(mesh, x, indices(arguments, "token_tags"));
  for (int64_t i = 0; i < settings.layers; ++i)
    x = call_module(block, model["transformer_blocks"][i], settings, x, conditions);

  x = final_norm(model["norm_out"], settings, x, conditions.time, timesteps);
  x.values = upcast(x.values);
  // Each output head runs on every row, and then keeps the rows of its modality.
  const auto predict = [&](const char* head, const char* rows) {
    return Activation{
        gather_tokens(mesh, linear(model[head], x)).values.index_select(1, indices(arguments, rows))};
  };
  model.returns_all({predict("proj_out", "video_indices"), predict("audio_proj_out", "audio_indices")});
}

Forward make_forward(ConfigReader& config) {
  return [settings = read_settings(config)](const Module& model, const Arguments& arguments) {
    forward(model, settings, arguments);
  };
}

[[gnu::init_priority(1000)]] const ForwardRegistration kForward("minimax_h3", make_forward);

}  // namespace
}  // namespace lockstep::minimax_h3
