# 4:10: error: 'timeout' takes seconds, above 0 and up to 10000000, not '10m'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
timeout: 10m
