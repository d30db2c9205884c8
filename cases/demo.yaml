# A small QwenImage under every kind of parallelism, with one bug planted for lockstep to find.
model:
  family: qwen_image
  config:
    in_channels: 16
    out_channels: 4
    num_layers: 2
    num_attention_heads: 4
    attention_head_dim: 16
    joint_attention_dim: 16
    axes_dims_rope: [8, 4, 4]
dims:
  image: 16
  text: {size: 8, lengths: [2, 6]}
inputs:
  hidden_states: {shape: [batch, image, 16]}
  encoder_hidden_states: {shape: [batch, text, 16]}
  encoder_hidden_states_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], uniform: [0, 1]}
  img_shapes: {per_sample: [[[1, 4, 4]]]}
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  patch: [none, fused_qkv, fault.mask_not_interleaved]
  layout: [{}, {tp: 2}, {sp: 2}, {ulysses: 2}, {ring: 2}]
  exclude:
    - {patch: fault.mask_not_interleaved, layout: [{}, {tp: 2}, {sp: 2}, {ring: 2}]}
expect:
  - match: {patch: fault.mask_not_interleaved}
    tap: transformer_blocks.0.attn.*
    reason: the keys arrive interleaved by rank, and the mask does not
