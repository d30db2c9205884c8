# 2:29: error: 'setup' needs a Python model
model: {family: qwen_image, setup: 'nets:setup'}
inputs: {x: {shape: [batch]}}
