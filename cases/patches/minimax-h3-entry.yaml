# Two blocks of MiniMax-H3 at its published widths, with random weights, for gating the fused QK norm and RoPE:
#   lockstep gate cases/patches/minimax-h3-entry.yaml --patch fused_attention_entry
# `--set matrix.preset=long` has 16,416 tokens, for a GPU.
tags: [nightly]
model:
  family: minimax_h3
  config: {num_layers: 2, num_refiner_layers: 0}
dims: {video: 512, text: 16, audio: 16}
inputs:
  hidden_states: {shape: [batch, video, 96]}
  audio_hidden_states: {shape: [batch, audio, 32]}
  encoder_hidden_states: {shape: [batch, text, 5120]}
  timestep: {shape: [2], uniform: [0, 1], dtype: float32}
  timestep_indices: {shape: [video+text+audio], integers: [0, 2]}
  token_tags: {shape: [video+text+audio], integers: [0, 3]}
  position_ids: {shape: [video+text+audio, 3], uniform: [0, 32], dtype: float32}
  video_indices: {shape: [video], grid: [512]}
  text_indices:
    shape: [text]
    values: [512, 513, 514, 515, 516, 517, 518, 519, 520, 521, 522, 523, 524, 525, 526, 527]
  audio_indices:
    shape: [audio]
    values: [528, 529, 530, 531, 532, 533, 534, 535, 536, 537, 538, 539, 540, 541, 542, 543]
presets:
  long:
    dims: {video: 16384}
    inputs:
      video_indices: {shape: [video], grid: [16384]}
      text_indices:
        shape: [text]
        values: [16384, 16385, 16386, 16387, 16388, 16389, 16390, 16391,
                 16392, 16393, 16394, 16395, 16396, 16397, 16398, 16399]
      audio_indices:
        shape: [audio]
        values: [16400, 16401, 16402, 16403, 16404, 16405, 16406, 16407,
                 16408, 16409, 16410, 16411, 16412, 16413, 16414, 16415]
taps: blocks
matrix:
  preset: default
  dtype: bfloat16
  patch: fused_attention_entry
