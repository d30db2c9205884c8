# Rebuilt from https://github.com/flashinfer-ai/flashinfer/issues/1606
# fault *bug*: slopes_of_local_heads.py:19 slopes_of_local_heads.py:20
name: slopes-of-local-heads
model: {python: "slopes_of_local_heads.py:Net", parallelize: "slopes_of_local_heads.py:parallelize"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
matrix:
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
