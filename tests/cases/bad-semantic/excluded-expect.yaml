# 6:18: error: this selector matches only cells that are excluded
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: [0, 1], exclude: [{seed: 1}]}
expect: [{match: {seed: 1}}]
