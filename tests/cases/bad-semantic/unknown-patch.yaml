# 5:17: error: unknown patch 'fused_kqv'; did you mean 'fused_qkv'?
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {patch: fused_kqv}
