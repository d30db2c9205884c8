# 6:1: error: this line is indented with a tab; YAML takes only spaces
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix:
	seed: 1
