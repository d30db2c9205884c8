# 4:11: error: 'fused_qkv' is a built-in patch; choose another name
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {fused_qkv: {use: math_attention}}
