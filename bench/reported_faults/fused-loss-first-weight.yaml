# Rebuilt from https://github.com/linkedin/Liger-Kernel/pull/1298
# fault *bug*: fused_loss_first_weight.py:39 fused_loss_first_weight.py:40
name: fused-loss-first-weight
model: {python: "fused_loss_first_weight.py:Net", parallelize: "fused_loss_first_weight.py:parallelize"}
dims: {seq: 12}
inputs:
  tokens: {shape: [batch, seq], integers: [0, 48]}
  labels: {shape: [batch, seq], integers: [0, 48]}
  token_weights: {shape: [batch, seq], uniform: [0.2, 1]}
backward: {step: "fused_loss_first_weight.py:step", inputs: []}
matrix:
  seed: 0
  dtype: float32
  batch: 2
  layout: [{options: {fused: true}}, {options: {fused: true, bug: true}}]
