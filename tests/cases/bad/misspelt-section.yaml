# 3:1: error: unknown key 'input' in the case; did you mean 'inputs'?
model: {family: qwen_image}
input: {x: {shape: [batch]}}
