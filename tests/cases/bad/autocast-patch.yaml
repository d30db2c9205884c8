# 4:18: error: 'autocast' in patch 'half' is not supported
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {half: {autocast: bfloat16}}
