# 4:10: error: missing key 'match' in an entry of 'expect'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
expect: [{reason: known}]
