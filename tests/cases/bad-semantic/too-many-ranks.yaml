# 5:18: error: this layout needs 68719476736 ranks, over the limit of 4096
# beyond the schema: it takes arithmetic
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: {dp: 4096, ulysses: 4096, tp: 4096}}
