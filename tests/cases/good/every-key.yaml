schema: 1
name: every key
tags: [smoke, nightly]
model:
  family: qwen_image
  weights: random
  config: {in_channels: 16, out_channels: 4, num_layers: 2, attention_head_dim: 16, num_attention_heads: 4,
           joint_attention_dim: 16, axes_dims_rope: [8, 4, 4]}
dims:
  image: 16
  text: {size: 8, lengths: [2, 6]}
inputs:
  hidden_states: {shape: [batch, image, 8+8], normal: [0, 2]}
  encoder_hidden_states: {shape: [batch, text, 16], uniform: [-1, 1]}
  encoder_hidden_states_mask: {shape: [batch, text], mask: [text], dtype: bool}
  timestep: {shape: [batch], per_sample: [{fill: 0.25}, {values: [0.5]}, {uniform: [0, 1]}]}
  img_shapes: {per_sample: [[[1, 4, 4]]]}
  return_dict: {value: false}
presets:
  deep: {model: {config: {num_layers: 3}}}
  wide:
    config: {num_attention_heads: 8}
    dims: {image: 24}
    inputs: {img_shapes: {per_sample: [[[1, 4, 6]]]}}
patches:
  whole_text: {dense: [txt_in], unverifiable: true}
  both: {use: [fused_qkv, whole_text], check: {rule: allclose, rtol: 0.01, atol: 0.001}}
samples: 3
matrix:
  preset: [default, deep, wide]
  seed: [-1, 7]
  dtype: [float32, float16]
  batch: [1, 2]
  padding: [keep, trim]
  patch: [none, both, fault.mask_not_interleaved]
  layout: [{}, {dp: 2}, {tp: 2, tp_sequence: true}, {ulysses: 2, ring: 2}]
  exclude:
    - {dtype: float16, layout: {ring: "*"}}
    - {preset: [deep, wide], seed: 7}
reference: {patch: math_attention, layout: {tp: 2}, device: cpu}
check: {rule: calibrated, factor: 5, ignore: ["*.norm_q"], min_compared: 0.75, float32_twin: false, repeatable: false,
        warm_up: false, noise: jitter}
expect:
  - {match: {patch: fault.mask_not_interleaved}, tap: "transformer_blocks.0.*", reason: planted, max_error: 0.75}
taps: ["transformer_blocks.*"]
store: all
numerics: {tf32: true, deterministic: false, attention: math, threads: 2}
timeout: 30.5
