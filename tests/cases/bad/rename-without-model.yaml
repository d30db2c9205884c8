# 4:13: error: 'rename' needs 'model'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
reference: {rename: {a: b}}
