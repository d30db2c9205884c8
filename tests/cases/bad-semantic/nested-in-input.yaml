# 6:3: error: 'options.scale' lies inside 'options', which is an input itself
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs:
  options: 1
  options.scale: 2
