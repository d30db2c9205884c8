# 4:37: error: length 9 is above the size, 8
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
dims: {text: {size: 8, lengths: [2, 9]}}
inputs:
  x: {shape: [batch, text], mask: text}
