# 4:26: error: 'options' in a layout is not supported
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {layout: {tp: 2, options: {plan: mine}}}
