# Rebuilt from https://github.com/fla-org/flash-linear-attention/pull/842
# fault *patch=bug*: mask_replaces_boundaries.py:31 mask_replaces_boundaries.py:14
name: mask-replaces-boundaries
model: {python: "mask_replaces_boundaries.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  packed: {python: "mask_replaces_boundaries.py:pack", options: {bug: false}}
  bug: {python: "mask_replaces_boundaries.py:pack", options: {bug: true}}
matrix:
  batch: 2
  patch: [packed, bug]
