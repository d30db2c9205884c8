# 4:17: error: 'batch' takes an integer from 1 to 65536, not '0'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {batch: 0}
