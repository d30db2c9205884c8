# 6:3: error: 'options.scale' lies inside 'options', which is an input itself
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs:
  options: 1
  options.scale: 2
