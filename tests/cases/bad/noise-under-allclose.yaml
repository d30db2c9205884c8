# 4:25: error: 'noise' has no effect under the rule 'allclose'; it belongs to 'calibrated'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {rule: allclose, noise: jitter}
