# 4:19: error: 'dtype' takes at least one value, not an empty value
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
expect: [{match: {dtype: }}]
