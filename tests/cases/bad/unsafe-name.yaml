# 4:7: error: '../up' can't be the name of a case: it has a '/'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
name: ../up
