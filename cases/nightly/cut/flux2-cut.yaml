# FLUX.2 Klein 4B at its published widths, cut from 5 and 20 blocks to one of each kind, with random weights.
tags: [nightly]
model:
  family: flux2
  config:
    num_layers: 1
    num_single_layers: 1
    num_attention_heads: 24
    joint_attention_dim: 7680
    guidance_embeds: false
dims: {image: 25, text: 7}
inputs:
  hidden_states: {shape: [batch, image, 128]}
  encoder_hidden_states: {shape: [batch, text, 7680]}
  # These values times 1,000 are exact in bfloat16, so the time embedding stays close to the oracle's.
  timestep: {shape: [batch], per_sample: [{fill: 0.5}, {fill: 0.125}]}
  img_ids: {shape: [image, 4], grid: [1, 5, 5, 1]}
  txt_ids: {shape: [text, 4], grid: [1, 1, 1, 7]}
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{tp: 2, tp_sequence: true}, {ulysses: 2}, {ring: 2}]
