# 5:36: error: the grid gives [16, 4] for a sample, but the shape is [16, 3]
# beyond the schema: it takes arithmetic
model: {family: qwen_image}
inputs:
  x: {shape: [batch, 16, 3], grid: [1, 4, 4, 1]}
