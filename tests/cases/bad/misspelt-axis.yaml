# 4:10: error: unknown key 'layouts' in 'matrix'; did you mean 'layout'?
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layouts: [{}, {tp: 2}], exclude: [{layout: {tp: 2}}]}
