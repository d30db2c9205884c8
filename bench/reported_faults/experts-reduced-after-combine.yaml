# Rebuilt from https://github.com/sgl-project/sglang/pull/34887
# fault *bug*: experts_reduced_after_combine.py:55 experts_reduced_after_combine.py:56
name: experts-reduced-after-combine
model: {python: "experts_reduced_after_combine.py:Net", parallelize: "experts_reduced_after_combine.py:parallelize"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
matrix:
  batch: 2
  layout: [{ep: 2}, {ep: 2, options: {bug: true}}]
