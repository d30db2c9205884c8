# 5:10: error: 'samples' is 2, too few to fill a batch of 4
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
samples: 2
matrix: {batch: 4}
