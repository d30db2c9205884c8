# Rebuilt from https://github.com/bitsandbytes-foundation/bitsandbytes/issues/2034
# fault *bug*: checkpoint_recycled_weight.py:31 checkpoint_recycled_weight.py:39
name: checkpoint-recycled-weight
model: {python: "checkpoint_recycled_weight.py:Net", parallelize: "checkpoint_recycled_weight.py:parallelize"}
dims: {seq: 12}
inputs:
  x: {shape: [batch, seq, 32]}
backward: true
matrix:
  seed: 0
  dtype: float32
  batch: 2
  layout: [{options: {slots: 2}}, {options: {slots: 2, bug: true}}]
