# 5:23: error: 'layout' has {} twice
# beyond the schema: the two are equal only once degrees of 1 are dropped
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: [{}, {tp: 1}]}
