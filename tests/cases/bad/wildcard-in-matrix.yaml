# 4:23: error: 'tp' takes an integer from 1 to 4096, not '*'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: {tp: '*'}}
