# 4:7: error: 'taps' takes all, blocks or a list of globs, not 'block'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
taps: block
