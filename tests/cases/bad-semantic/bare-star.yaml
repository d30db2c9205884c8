# 5:8: error: no anchor is defined for this alias; a value that starts with '*' needs quotes
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
taps: [*.attn]
