// What the encoder computes. It reads as on one device: the layers do what each layout needs.

#include "layers/attention.h"
#include "layers/call.h"
#include "layers/feed_forward.h"
#include "layers/heads.h"
#include "layers/linear.h"
#include "layers/norms.h"
#include "layers/sequence.h"
#include "models/forwards.h"
#include "settings.h"

namespace encoder {
namespace {

using namespace lockstep;

constexpr double kEpsilon = 1e-6;

Activation attend(const Module& module, const Activation& x, int64_t head_dim) {
  const HeadSteps steps{kOwnQkv, NormProblem::Kind::rms, kEpsilon};
  const Qkv qkv =
      join_heads(module, {prepare_heads(module, steps, project_heads(module, kOwnQkv, x, head_dim))});
  return module.returns(linear(module["to_out"], attention(module, qkv)));
}

Activation block(const Module& module, Activation x, int64_t head_dim) {
  x.values = x.values + attend(module["attn"], layer_norm(module["norm1"], x, kEpsilon), head_dim).values;
  x.values = x.values + gelu_feed_forward(module["ff"], layer_norm(module["norm2"], x, kEpsilon)).values;
  return module.returns(x);
}

Forward make_forward(ConfigReader& config) {
  return [settings = read_settings(config)](const Module& model, const Arguments& arguments) {
    Activation x = shard_tokens(model.mesh(), arguments.stream("x"));
    // call_module lets `lockstep gate` run a block alone.
    for (int64_t i = 0; i < settings.layers; ++i)
      x = call_module(block, model["blocks"][i], x, settings.head_dim);
    model.returns(gather_tokens(model.mesh(), x));
  };
}

const ForwardRegistration kForward("encoder", make_forward);

}  // namespace
}  // namespace encoder
