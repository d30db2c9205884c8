# 2:38: error: 'weights: own' needs a Python model
model: {family: qwen_image, weights: own}
inputs: {x: {shape: [batch]}}
