# The full model: FLUX.2 dev. The variable below names the `transformer` folder of its diffusers checkpoint.
tags: [checkpoint]
model:
  family: flux2
  weights: ${FLUX2_CHECKPOINT}
dims: {image: 1024, text: 512}
inputs:
  hidden_states: {shape: [batch, image, 128]}
  encoder_hidden_states: {shape: [batch, text, 15360]}
  # These values times 1,000 are exact in bfloat16, so the time embedding stays close to the oracle's.
  timestep: {shape: [batch], per_sample: [{fill: 0.5}, {fill: 0.125}]}
  img_ids: {shape: [image, 4], grid: [1, 32, 32, 1]}
  txt_ids: {shape: [text, 4], grid: [1, 1, 1, 512]}
  guidance: {shape: [batch], fill: 4}
taps: blocks
timeout: 3600
# The oracle does not fit one device, so the reference is sharded too.
reference: {layout: {tp: 8}}
matrix:
  dtype: bfloat16
  batch: 2
  layout: [{tp: 8, tp_sequence: true}, {ulysses: 2, tp: 4}, {ring: 2, tp: 4}]
