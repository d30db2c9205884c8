# 7:3: error: duplicate key 'seed'; the first is on line 6
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix:
  seed: 1
  seed: 2
expect: [{match: {seed: 2}}]
