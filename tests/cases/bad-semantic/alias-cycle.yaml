# 5:14: error: this alias stands inside the value that it refers to
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
tags: &tags [*tags]
