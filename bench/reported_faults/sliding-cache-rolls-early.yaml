# Rebuilt from https://github.com/huggingface/transformers/issues/37574
# fault *patch=bug*: sliding_cache_rolls_early.py:20 sliding_cache_rolls_early.py:21
name: sliding-cache-rolls-early
model: {python: "sliding_cache_rolls_early.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  cache: {python: "sliding_cache_rolls_early.py:enable_cache", options: {bug: false}}
  bug: {python: "sliding_cache_rolls_early.py:enable_cache", options: {bug: true}}
matrix:
  batch: 2
  patch: [cache, bug]
