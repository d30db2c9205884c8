# Rebuilt from https://github.com/sgl-project/sglang/pull/33065
# fault *bug*: lse_in_wrong_base.py:27 lse_in_wrong_base.py:28
name: lse-in-wrong-base
axes: [dcp]
model: {python: "lse_in_wrong_base.py:Net", parallelize: "lse_in_wrong_base.py:parallelize"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
matrix:
  batch: 2
  layout: [{dcp: 2}, {dcp: 2, options: {bug: true}}]
