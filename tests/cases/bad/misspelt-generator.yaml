# 4:23: error: unknown key 'integer' in input 'x'; did you mean 'integers'?
model: {family: qwen_image}
inputs:
  x: {shape: [batch], integer: [0, 4], dtype: int32}
