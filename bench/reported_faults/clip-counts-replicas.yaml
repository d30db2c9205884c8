# Rebuilt from https://github.com/ROCm/TransformerEngine/pull/715
# fault *bug*: clip_counts_replicas.py:85 clip_counts_replicas.py:64
name: clip-counts-replicas
model: {python: "clip_counts_replicas.py:build", parallelize: "clip_counts_replicas.py:parallelize"}
dims: {seq: 12}
inputs:
  x: {shape: [batch, seq, 32]}
  target: {shape: [batch, seq, 32]}
backward: {step: "clip_counts_replicas.py:step", inputs: []}
matrix:
  seed: 0
  dtype: float32
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
