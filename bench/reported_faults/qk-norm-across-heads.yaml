# Rebuilt from https://github.com/vllm-project/vllm/pull/16311
# fault *bug*: qk_norm_across_heads.py:36 qk_norm_across_heads.py:37
name: qk-norm-across-heads
model: {python: "qk_norm_across_heads.py:Net", parallelize: "qk_norm_across_heads.py:parallelize"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
matrix:
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
