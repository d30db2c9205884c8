# Rebuilt from https://github.com/huggingface/transformers/pull/48570
# fault *bug*: labels_shifted_per_shard.py:76 labels_shifted_per_shard.py:42
name: labels-shifted-per-shard
model: {python: "labels_shifted_per_shard.py:Net", parallelize: "labels_shifted_per_shard.py:parallelize"}
dims: {seq: 12}
inputs:
  tokens: {shape: [batch, seq], integers: [0, 48]}
backward: {step: "labels_shifted_per_shard.py:step"}
matrix:
  seed: 0
  dtype: float32
  batch: 2
  layout: [{sp: 2}, {sp: 2, options: {bug: true}}]
