# 4:11: error: write a training step as 'backward: {step: nets:step}'
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
backward: nets:step
