# 4:15: error: unknown rule 'alclose'; did you mean 'allclose'?
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {rule: alclose, rtol: 0.1}
