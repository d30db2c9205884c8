# 4:21: error: 'batch' takes an integer from 1 to 65536, not 'two'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {batch: [1, two]}
