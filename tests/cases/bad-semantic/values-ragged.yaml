# 5:39: error: 'values' takes a list of 2 here, like the first, not a list of 1
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs:
  x: {shape: [2, 2], values: [[1, 2], [3]]}
