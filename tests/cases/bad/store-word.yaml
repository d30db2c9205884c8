# 4:8: error: unknown store 'failure'; did you mean 'failures'?
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
store: failure
