# 4:19: error: 'layout' takes a mapping such as {tp: 2}, or {} for one rank, not 'tp'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: [tp]}
