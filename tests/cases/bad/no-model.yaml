# 2:1: error: missing key 'model' in the case
inputs: {x: {shape: [batch]}}
