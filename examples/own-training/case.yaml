name: own-training
model:
  python: ../own-model/model.py:Net
  config: {width: 32, hidden: 64, depth: 2}
  parallelize: train.py:configure
dims:
  text: {size: 12, lengths: [12, 5, 9, 3]}
inputs:
  x: {shape: [batch, text, 32]}
  labels: {shape: [batch, text], integers: [0, 10]}
  mask: {shape: [batch, text], mask: text}
backward: {step: "train.py:step"}
matrix:
  dtype: [float32, bfloat16]
  batch: 4
  layout: [{dp: 2}, {dp: 2, options: {micro_batches: 2}}]
