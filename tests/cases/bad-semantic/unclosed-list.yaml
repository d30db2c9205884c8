# 6:9: error: this list lacks a ',' or its closing ']'
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix:
  seed: [0, 1
  batch: 2
  dtype: float32
