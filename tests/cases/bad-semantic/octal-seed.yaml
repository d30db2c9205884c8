# 5:16: error: '010' is octal to some YAML readers and decimal to others; drop the leading zero
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: 010}
