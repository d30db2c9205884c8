# 4:27: error: 'compile' takes a glob of modules, or one followed by ':' and a method's name, not 'blocks.*:'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {fast: {compile: "blocks.*:"}}
