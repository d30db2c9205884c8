# Rebuilt from https://github.com/vllm-project/vllm/pull/31994
# fault *bug*: adapter_shards_with_gaps.py:36 adapter_shards_with_gaps.py:37
name: adapter-shards-with-gaps
model: {python: "adapter_shards_with_gaps.py:build", parallelize: "adapter_shards_with_gaps.py:parallelize"}
inputs:
  input: {shape: [batch, 12, 32]}
matrix:
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
