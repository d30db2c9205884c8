# 5:29: error: uint8 can't hold 256
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs:
  x: {shape: [batch], fill: 256, dtype: uint8}
