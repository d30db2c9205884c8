# Rebuilt from https://github.com/NVIDIA/Megatron-LM/pull/5956
# fault *bug*: expert_gradients_not_averaged.py:64 expert_gradients_not_averaged.py:68
name: expert-gradients-not-averaged
model: {python: "expert_gradients_not_averaged.py:build", parallelize: "expert_gradients_not_averaged.py:parallelize"}
inputs:
  x: {shape: [batch, 12, 32]}
  target: {shape: [batch, 12, 32]}
backward: {step: "expert_gradients_not_averaged.py:step", inputs: []}
matrix:
  batch: 2
  layout: [{dp: 2}, {dp: 2, options: {bug: true}}]
