# 2:9: error: unknown key 'architecture' in 'model'; expected one of family, config, weights
model: {architecture: qwen_image}
inputs: {x: {shape: [batch]}}
