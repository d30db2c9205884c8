# 2:9: error: 'python' in 'model' is not supported
model: {python: 'net.py:Net'}
inputs: {x: {shape: [batch]}}
