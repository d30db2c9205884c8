# Rebuilt from https://github.com/huggingface/transformers/pull/48689
# fault *bug*: sentinel_router_gradient.py:51 sentinel_router_gradient.py:55
name: sentinel-router-gradient
model: {python: "sentinel_router_gradient.py:Net", parallelize: "sentinel_router_gradient.py:parallelize"}
dims: {seq: 12}
inputs:
  x: {shape: [batch, seq, 32]}
backward: true
matrix:
  seed: 0
  dtype: float32
  batch: 2
  layout: [{ep: 2}, {ep: 2, options: {bug: true}}]
