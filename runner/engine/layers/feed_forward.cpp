#include "layers/feed_forward.h"

#include "layers/call.h"
#include "layers/linear.h"
#include "layers/packed.h"

namespace lockstep {
namespace {

Activation run_gelu_feed_forward(const Module& module, const Activation& x) {
  const Module net = module["net"];
  const Activation hidden = linear(net[0]["proj"], x);
  const Activation activated = net[0].returns(hidden.with(at::gelu(hidden.values, "tanh")));
  return module.returns(linear(net[2], dropout(net[1], activated)));
}

Activation run_swiglu_feed_forward(const Module& module, const Activation& x) {
  const Module net = module["net"];
  const std::vector<Activation> halves = packed_linear(net[0]["proj"], x);
  const Activation gate = silu(net[0]["activation"], halves[1]);
  const Activation gated = net[0].returns(gate.with(halves[0].values * gate.values));
  return module.returns(linear(net[2], dropout(net[1], gated)));
}

}  // namespace

Activation silu(const Module& module, const Activation& x) {
  return module.returns(x.with(at::silu(x.values)));
}

Activation dropout(const Module& module, const Activation& x) { return module.returns(x); }

Activation gelu_feed_forward(const Module& module, const Activation& x) {
  return call_module(run_gelu_feed_forward, module, x);
}

Activation swiglu_feed_forward(const Module& module, const Activation& x) {
  return call_module(run_swiglu_feed_forward, module, x);
}

}  // namespace lockstep
