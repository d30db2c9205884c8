# 5:1: error: a quote after this point is never closed
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
name: "mine
matrix: {seed: [0, 1]}
