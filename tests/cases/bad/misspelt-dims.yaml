# 3:1: error: unknown key 'dim' in the case; did you mean 'dims'?
model: {family: qwen_image}
dim: {text: 8}
inputs: {x: {shape: [batch, text]}}
