# 2:29: error: 'python' can't go with 'family'
model: {family: qwen_image, python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
