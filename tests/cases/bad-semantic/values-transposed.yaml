# 5:37: error: the values are [2, 3], but the shape is [3, 2] for a sample
# beyond the schema: it takes arithmetic
model: {family: qwen_image}
inputs:
  x: {shape: [batch, 3, 2], values: [[1, 2, 3], [4, 5, 6]]}
