# The video UNet under bfloat16 autocast, with GroupNorm and LayerNorm made to bypass it.
model:
  python: diffusers:UNet3DConditionModel
  config:
    block_out_channels: [8, 16]
    norm_num_groups: 4
    down_block_types: [CrossAttnDownBlock3D, DownBlock3D]
    up_block_types: [UpBlock3D, CrossAttnUpBlock3D]
    cross_attention_dim: 8
    attention_head_dim: 2
    layers_per_block: 1
inputs:
  sample: {shape: [batch, 4, 4, 8, 8]}
  timestep: {shape: [batch], integers: [0, 1000]}
  encoder_hidden_states: {shape: [batch, 4, 8]}
  return_dict: false
patches:
  autocast: {autocast: bfloat16}
  norms_bypass: {use: autocast, python: "unet3d_patches.py:norms_bypass_autocast"}
reference: {patch: autocast}
matrix:
  batch: [1, 2]
  patch: [autocast, norms_bypass]
