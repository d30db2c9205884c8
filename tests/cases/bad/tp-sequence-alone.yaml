# 4:18: error: 'tp_sequence' needs 'tp' above 1
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: {tp_sequence: true}}
