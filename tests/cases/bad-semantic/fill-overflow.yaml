# 5:29: error: uint8 can't hold 256
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs:
  x: {shape: [batch], fill: 256, dtype: uint8}
