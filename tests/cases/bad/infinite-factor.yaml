# 4:17: error: 'factor' takes a number above 0, not 'inf'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {factor: inf}
