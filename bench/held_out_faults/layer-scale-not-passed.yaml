# Rebuilt from https://github.com/huggingface/transformers/pull/44397
# fault *patch=bug*: layer_scale_not_passed.py:28 layer_scale_not_passed.py:29
name: layer-scale-not-passed
model: {python: "layer_scale_not_passed.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  fused: {python: "layer_scale_not_passed.py:fuse_attention", options: {bug: false}}
  bug: {python: "layer_scale_not_passed.py:fuse_attention", options: {bug: true}}
matrix:
  batch: 2
  patch: [fused, bug]
