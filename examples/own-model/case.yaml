name: own-model
model:
  python: model.py:Net
  config: {width: 32, hidden: 64, depth: 2}
  parallelize: sharding.py:shard
inputs:
  x: {shape: [batch, 12, 32]}
matrix:
  dtype: [float32, bfloat16]
  batch: 2
  layout: [{}, {tp: 2}]
