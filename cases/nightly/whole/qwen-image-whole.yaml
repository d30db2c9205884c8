# The full model: Qwen-Image. The variable below names the `transformer` folder of its diffusers checkpoint.
tags: [checkpoint]
model:
  family: qwen_image
  weights: ${QWEN_IMAGE_CHECKPOINT}
dims:
  image: 1024
  text: {size: 77, lengths: [77, 19]}
inputs:
  hidden_states: {shape: [batch, image, 64]}
  encoder_hidden_states: {shape: [batch, text, 3584]}
  encoder_hidden_states_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], uniform: [0, 1]}
  img_shapes: {per_sample: [[[1, 32, 32]]]}
taps: blocks
timeout: 3600
# The oracle does not fit one device, so the reference is sharded too.
reference: {layout: {tp: 8}}
matrix:
  dtype: bfloat16
  batch: 2
  layout: [{tp: 8, tp_sequence: true}, {ulysses: 2, tp: 4}, {ring: 2, tp: 4}]
