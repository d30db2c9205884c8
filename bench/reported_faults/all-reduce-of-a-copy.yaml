# Rebuilt from https://github.com/NovaSky-AI/SkyRL/pull/1886
# fault *bug*: all_reduce_of_a_copy.py:18 all_reduce_of_a_copy.py:70
name: all-reduce-of-a-copy
model: {python: "all_reduce_of_a_copy.py:Net", parallelize: "all_reduce_of_a_copy.py:parallelize"}
dims: {seq: 12}
inputs:
  x: {shape: [batch, seq, 32]}
backward: true
matrix:
  seed: 0
  dtype: float32
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
