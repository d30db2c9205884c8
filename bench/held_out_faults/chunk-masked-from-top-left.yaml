# Rebuilt from https://github.com/pytorch/executorch/pull/21749
# fault *patch=bug*: chunk_masked_from_top_left.py:18 chunk_masked_from_top_left.py:19
name: chunk-masked-from-top-left
model: {python: "chunk_masked_from_top_left.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  chunks: {python: "chunk_masked_from_top_left.py:enable_chunks", options: {bug: false}}
  bug: {python: "chunk_masked_from_top_left.py:enable_chunks", options: {bug: true}}
matrix:
  batch: 2
  patch: [chunks, bug]
