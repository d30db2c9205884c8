# 2:17: error: 'net.py' is neither 'file.py:name' nor 'package.module:name'
model: {python: net.py}
inputs: {x: {shape: [batch]}}
