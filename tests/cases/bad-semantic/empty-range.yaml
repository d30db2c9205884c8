# 5:33: error: 'integers' needs low below high, which is never drawn
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs:
  x: {shape: [batch], integers: [3, 3]}
