# 4:24: error: 'float32_twin' has no effect under the rule 'bitwise'; it belongs to 'calibrated'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {rule: bitwise, float32_twin: false}
