# 6:28: error: the mask differs from sample to sample, so the shape needs 'batch'
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
dims: {text: {size: 8, lengths: [2, 6]}}
inputs:
  x: {shape: [text], mask: text}
