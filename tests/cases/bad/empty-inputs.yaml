# 3:1: error: 'inputs' is empty
model: {family: qwen_image}
inputs:
