# 4:16: error: 'seed' takes a 64-bit integer, not '1.5'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: 1.5}
