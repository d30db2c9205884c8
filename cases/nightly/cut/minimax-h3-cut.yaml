# MiniMax-H3 at its published widths, cut from 50 and 2 blocks to one of each kind, with random weights.
tags: [nightly]
model:
  family: minimax_h3
  config: {num_layers: 1, num_refiner_layers: 1}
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
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{tp: 2, tp_sequence: true}, {ulysses: 2}, {ring: 2}]
