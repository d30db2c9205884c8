# Rebuilt from https://github.com/deepspeedai/DeepSpeed/pull/8317
# fault *bug*: heads_gathered_batch_first.py:34 heads_gathered_batch_first.py:36
name: heads-gathered-batch-first
model: {python: "heads_gathered_batch_first.py:Net", parallelize: "heads_gathered_batch_first.py:parallelize"}
inputs:
  x: {shape: [batch, 12, 16]}
matrix:
  batch: 2
  layout: [{ulysses: 2}, {ulysses: 2, options: {bug: true}}]
