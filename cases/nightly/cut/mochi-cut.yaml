# Mochi 1 at its published widths, cut from 48 blocks to an ordinary one and the last, with random weights.
tags: [nightly]
model:
  family: mochi
  config: {num_layers: 2}
dims:
  text: {size: 11, lengths: [11, 4]}
inputs:
  hidden_states: {shape: [batch, 12, 3, 6, 6]}
  encoder_hidden_states: {shape: [batch, text, 4096]}
  encoder_attention_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], integers: [0, 1000]}
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{tp: 2, tp_sequence: true}, {ulysses: 2}, {ring: 2}]
