# The full model: MiniMax-H3. The variable below names the `transformer` folder of its diffusers checkpoint.
tags: [checkpoint]
model:
  family: minimax_h3
  weights: ${MINIMAX_H3_CHECKPOINT}
dims: {text: 5, audio: 4, video: 12}
inputs:
  hidden_states: {shape: [batch, video, 96]}
  audio_hidden_states: {shape: [batch, audio, 32]}
  encoder_hidden_states: {shape: [batch, text, 5120]}
  timestep: {shape: [2], uniform: [0, 1], dtype: float32}
  timestep_indices: {shape: [text+audio+video], integers: [0, 2]}
  token_tags:
    shape: [text+audio+video]
    values: [1, 1, 1, 1, 1, 2, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
  position_ids: {shape: [text+audio+video, 3], uniform: [0, 32], dtype: float32}
  text_indices: {shape: [text], values: [0, 1, 2, 3, 4]}
  audio_indices: {shape: [audio], values: [5, 6, 7, 8]}
  video_indices: {shape: [video], values: [9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]}
# The twin's float64 oracle would need 104 GB on every rank for the modulation linears, which tp leaves whole.
check: {float32_twin: false}
taps: blocks
timeout: 3600
# The oracle does not fit one device, so the reference is sharded too.
reference: {layout: {tp: 8}}
matrix:
  dtype: bfloat16
  batch: 2
  layout: [{tp: 8, tp_sequence: true}, {ulysses: 2, tp: 4}, {ring: 2, tp: 4}]
