# 4:11: error: 'a,b' can't be the name of a preset: it has a ','
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
presets: {'a,b': {}}
