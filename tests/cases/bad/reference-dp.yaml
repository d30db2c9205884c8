# 4:21: error: the reference runs one sample at a time, so it can't use 'dp'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
reference: {layout: {dp: 2}}
