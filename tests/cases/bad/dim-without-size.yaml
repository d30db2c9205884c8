# 3:8: error: missing key 'size' in dim 'text'
model: {family: qwen_image}
dims: {text: {lengths: [2]}}
inputs:
  x: {shape: [batch, text]}
