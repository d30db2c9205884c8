# 5:14: error: this tensor takes 4096 GiB, over the limit of 64 GiB
# beyond the schema: it takes arithmetic
model: {family: qwen_image}
inputs:
  x: {shape: [batch, 1048576, 1048576]}
