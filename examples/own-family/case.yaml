# Run this with the lockstep that this project builds: only that one knows the family.
name: own-family
model:
  family: encoder
  config: {layers: 2, heads: 4, head_dim: 8}
inputs:
  x: {shape: [batch, 10, 32]}
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{}, {tp: 2}, {tp: 2, tp_sequence: true}, {ulysses: 2}]
