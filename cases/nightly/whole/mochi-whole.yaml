# The full model: Mochi 1. The variable below names the `transformer` folder of its diffusers checkpoint.
tags: [checkpoint]
model:
  family: mochi
  weights: ${MOCHI_CHECKPOINT}
dims:
  text: {size: 256, lengths: [256, 41]}
inputs:
  hidden_states: {shape: [batch, 12, 2, 60, 106]}
  encoder_hidden_states: {shape: [batch, text, 4096]}
  encoder_attention_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], integers: [0, 1000]}
taps: blocks
timeout: 3600
# The oracle does not fit one device, so the reference is sharded too.
reference: {layout: {tp: 8}}
matrix:
  dtype: bfloat16
  batch: 2
  layout: [{tp: 8, tp_sequence: true}, {ulysses: 2, tp: 4}, {ring: 2, tp: 4}]
