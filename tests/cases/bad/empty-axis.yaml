# 4:16: error: 'seed' takes at least one value, not an empty list
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: []}
