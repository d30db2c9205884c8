# 4:13: error: 'model' in 'reference' is not supported
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
reference: {model: {family: qwen_image}}
