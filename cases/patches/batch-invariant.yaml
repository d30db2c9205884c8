# With the patch, a sample's result is bitwise the same in a batch as alone. Without it, the result differs:
#   lockstep run cases/patches/batch-invariant.yaml --set reference.patch=none --set matrix.patch=none
# The time embedding is a matrix-vector product for one sample and a matrix product for several, and no width
# here is a multiple of a vector register.
model:
  family: qwen_image
  config:
    num_layers: 2
    num_attention_heads: 3
    attention_head_dim: 14
    axes_dims_rope: [2, 6, 6]
    in_channels: 12
    out_channels: 3
    joint_attention_dim: 21
dims:
  image: 15
  text: {size: 7, lengths: [3, 7, 5]}
inputs:
  hidden_states: {shape: [batch, image, 12]}
  encoder_hidden_states: {shape: [batch, text, 21]}
  encoder_hidden_states_mask: {shape: [batch, text], mask: text}
  timestep: {shape: [batch], uniform: [0, 1]}
  img_shapes: {per_sample: [[[1, 3, 5]]]}
check: {rule: bitwise}
reference: {patch: batch_invariant}
matrix:
  dtype: [float32, bfloat16]
  batch: [1, 2, 3, 5]
  patch: batch_invariant
