# 4:18: error: 'sp' can't go with 'ring': one gathers the keys that the other rotates
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: {sp: 2, ring: 2}}
