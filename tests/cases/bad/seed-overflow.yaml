# 4:16: error: 'seed' takes a 64-bit integer, not '9223372036854775808'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {seed: 9223372036854775808}
