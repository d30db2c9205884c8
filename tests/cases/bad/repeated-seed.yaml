# 4:23: error: 'seed' has 1 twice
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: [1, 2, 1]}
