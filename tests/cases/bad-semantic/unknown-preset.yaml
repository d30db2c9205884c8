# 6:18: error: unknown preset 'smal'; did you mean 'small'?
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
presets: {small: {}}
matrix: {preset: smal}
