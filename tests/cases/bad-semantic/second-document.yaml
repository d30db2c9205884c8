# 6:1: error: a second YAML document starts here; a file holds one case
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
---
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
