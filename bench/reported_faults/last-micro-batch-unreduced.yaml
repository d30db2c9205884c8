# Rebuilt from https://github.com/deepspeedai/DeepSpeed/pull/7985
# fault *bug*: last_micro_batch_unreduced.py:58 last_micro_batch_unreduced.py:43
name: last-micro-batch-unreduced
model: {python: "last_micro_batch_unreduced.py:build", parallelize: "last_micro_batch_unreduced.py:parallelize"}
dims: {seq: 12}
inputs:
  x: {shape: [batch, seq, 32]}
  target: {shape: [batch, seq, 32]}
backward: {step: "last_micro_batch_unreduced.py:step", inputs: []}
matrix:
  seed: 0
  dtype: float32
  batch: 4
  layout: [{dp: 2}, {dp: 2, options: {bug: true}}]
