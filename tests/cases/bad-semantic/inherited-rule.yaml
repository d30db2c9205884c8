# 6:42: error: 'factor' has no effect under the rule 'allclose'; it belongs to 'calibrated'
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {rule: allclose}
patches: {mine: {use: fused_qkv, check: {factor: 5}}}
