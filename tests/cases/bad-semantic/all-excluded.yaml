# 5:10: error: 'exclude' leaves no cell of the matrix
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {exclude: [{seed: 0}]}
expect: [{match: {seed: 0}}]
