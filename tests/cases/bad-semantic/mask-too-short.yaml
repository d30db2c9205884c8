# 6:37: error: the mask covers 8 positions, but the last axis has 12
# beyond the schema: it takes arithmetic
model: {family: qwen_image}
dims: {text: {size: 8, lengths: [2, 6]}}
inputs:
  x: {shape: [batch, text+4], mask: text}
