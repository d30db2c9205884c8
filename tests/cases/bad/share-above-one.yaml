# 4:23: error: 'min_compared' takes a share from 0 to 1, not '50'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
check: {min_compared: 50}
