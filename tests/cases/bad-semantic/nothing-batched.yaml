# 4:1: error: the matrix has batch 2, but no input has 'batch' in its shape
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [4]}}
matrix: {batch: [1, 2]}
