# 3:9: error: inputs from a Python function are not supported
model: {family: qwen_image}
inputs: make.py:inputs
