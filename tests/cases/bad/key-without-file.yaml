# 4:23: error: 'key' needs 'file'
model: {family: qwen_image}
inputs:
  x: {shape: [batch], key: t}
