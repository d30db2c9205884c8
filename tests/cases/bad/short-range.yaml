# 4:32: error: 'uniform' takes [low, high], not a list of 1
model: {family: qwen_image}
inputs:
  x: {shape: [batch], uniform: [1]}
