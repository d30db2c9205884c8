# 2:38: error: 'weights: own' is not supported
model: {family: qwen_image, weights: own}
inputs: {x: {shape: [batch]}}
