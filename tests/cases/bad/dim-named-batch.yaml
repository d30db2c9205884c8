# 4:8: error: 'batch' can't be the name of a dim: it has a meaning in a shape
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
dims: {batch: 2}
