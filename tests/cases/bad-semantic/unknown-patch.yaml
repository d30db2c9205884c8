# 5:17: error: unknown patch 'fused_kqv'; did you mean 'fused_qkv'?
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {patch: fused_kqv}
