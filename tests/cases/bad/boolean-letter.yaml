# 4:18: error: 'tf32' takes true or false, not 'n'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
numerics: {tf32: n}
