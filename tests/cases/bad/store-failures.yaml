# 4:8: error: 'store: failures' is not supported
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
store: failures
