# 4:36: error: 'per_sample' takes generators such as {fill: 1} when there is a 'shape', not '1'
model: {family: qwen_image}
inputs:
  x: {shape: [batch], per_sample: [1, 2]}
