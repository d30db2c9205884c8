---
name: größe 模型
tags: smoke
model:
  family: qwen_image
  config:
dims:
  länge: {size: "4", lengths: 3}
inputs:
  hidden_states: &tokens
    shape: [batch, 4, 64]
    normal: [0, 1e-1]
  encoder_hidden_states:
    <<: *tokens
    shape: [batch, länge, '3584']
  timestep: {shape: [batch], fill: .5}
  img_shapes: {per_sample: [[[1, 2, 2]]]}
patches:
presets: {}
expect: []
matrix:
  seed: "42"
  dtype: [fp32, torch.BFloat16, half]
  batch: 2.0
  exclude: {dtype: FP16}
check: {rule: allclose, rtol: 1e-2, atol: "0.001", repeatable: False}
numerics: {deterministic: yes}
taps: blocks
...
