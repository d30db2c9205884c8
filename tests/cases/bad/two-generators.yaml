# 4:32: error: 'uniform' can't go with 'fill'
model: {family: qwen_image}
inputs:
  x: {shape: [batch], fill: 1, uniform: [0, 1]}
