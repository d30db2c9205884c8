# Qwen-Image at its published widths, cut from 60 blocks to one, with random weights.
tags: [nightly]
model:
  family: qwen_image
  config: {num_layers: 1}
dims:
  image: 25
  text: {size: 11, lengths: [11, 4]}
inputs:
  hidden_states: {shape: [batch, image, 64]}
  encoder_hidden_states: {shape: [batch, text, 3584]}
  encoder_hidden_states_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], uniform: [0, 1]}
  img_shapes: {per_sample: [[[1, 5, 5]]]}
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{tp: 2, tp_sequence: true}, {ulysses: 2}, {ring: 2}]
