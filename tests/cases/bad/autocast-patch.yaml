# 4:28: error: 'autocast' takes one of bfloat16, float16, not 'float32'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {half: {autocast: float32}}
