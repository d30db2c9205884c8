# 4:9: error: 'rtol' has no effect under the rule 'calibrated'; it belongs to 'allclose'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {rtol: 0.01}
