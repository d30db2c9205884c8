# 6:26: error: unknown dim 'txt'; did you mean 'text'?
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
dims: {text: {size: 8, lengths: [2, 6]}}
inputs:
  x: {shape: [batch, 4 + txt]}
