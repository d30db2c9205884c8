# 4:1: error: unknown key 'patchs' in the case; did you mean 'patches'?
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patchs: {mine: {use: fused_qkv}}
matrix: {patch: mine}
