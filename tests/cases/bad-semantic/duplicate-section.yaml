# 5:1: error: duplicate key 'dims'; the first is on line 4
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
dims: {a: 2}
dims: {b: 2}
inputs: {x: {shape: [batch, a, b]}}
