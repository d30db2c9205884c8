# 4:7: error: 'shape' can't go with 'value'
model: {family: qwen_image}
inputs:
  x: {shape: [2], value: [1, 2]}
