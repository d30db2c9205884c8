# 4:1: error: the matrix has batch 2, but no input has 'batch' in its shape
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs: {x: {shape: [4]}}
matrix: {batch: [1, 2]}
