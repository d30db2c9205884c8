# 5:33: error: 'integers' needs low below high (high is exclusive)
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs:
  x: {shape: [batch], integers: [3, 3]}
