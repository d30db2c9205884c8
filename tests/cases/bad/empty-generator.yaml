# 4:23: error: 'fill' takes a number, true or false, not an empty value
model: {family: qwen_image}
inputs:
  x: {shape: [batch], fill: }
