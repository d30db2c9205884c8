# 4:3: error: missing key 'shape' in input 'x'
model: {family: qwen_image}
inputs:
  x: {uniform: [0, 1]}
