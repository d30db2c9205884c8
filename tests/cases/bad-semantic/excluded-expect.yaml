# 6:18: error: this selector matches only cells that are excluded
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: [0, 1], exclude: [{seed: 1}]}
expect: [{match: {seed: 1}}]
