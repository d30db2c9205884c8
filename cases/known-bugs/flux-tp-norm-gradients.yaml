# diffusers 0.40.0 to 0.43.0: under tensor parallelism, the gradients of norm_q and norm_k are never summed.
# Every rank has these weights whole, but applies them only to its own heads.
model:
  python: diffusers:FluxTransformer2DModel
  config:
    in_channels: 16
    num_layers: 1
    num_single_layers: 1
    attention_head_dim: 16
    num_attention_heads: 4
    joint_attention_dim: 16
    pooled_projection_dim: 16
    axes_dims_rope: [8, 4, 4]
inputs:
  hidden_states: {shape: [batch, 24, 16]}
  encoder_hidden_states: {shape: [batch, 12, 16]}
  pooled_projections: {shape: [batch, 16]}
  timestep: {shape: [batch], uniform: [0, 1]}
  img_ids: {shape: [24, 3], grid: [1, 4, 6]}
  txt_ids: {shape: [12, 3], fill: 0}
backward: true
matrix:
  batch: 2
  layout: [{}, {tp: 2}]
