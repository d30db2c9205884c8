# 6:18: error: unknown preset 'smal'; did you mean 'small'?
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
presets: {small: {}}
matrix: {preset: smal}
