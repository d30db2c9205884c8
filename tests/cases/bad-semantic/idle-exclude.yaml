# 5:20: error: this selector matches no cell of the matrix
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {exclude: [{dtype: bfloat16}]}
