# Rebuilt from https://github.com/huggingface/diffusers/issues/12116
# fault *patch=bug*: float_mask_added_as_bias.py:17 float_mask_added_as_bias.py:38
name: float-mask-added-as-bias
model: {python: "float_mask_added_as_bias.py:Net"}
dims:
  text: {size: 8, lengths: [2, 6]}
inputs:
  latents: {shape: [batch, 12, 8]}
  prompt: {shape: [batch, text, 16]}
  prompt_mask: {shape: [batch, text], mask: text}
patches:
  fused: {python: "float_mask_added_as_bias.py:use_fused_attention", options: {bug: false}}
  bug: {python: "float_mask_added_as_bias.py:use_fused_attention", options: {bug: true}}
matrix:
  batch: 2
  patch: [fused, bug]
