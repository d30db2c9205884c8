# 2:9: error: unknown key 'architecture' in 'model'; expected one of family, config, weights, weights_prefix, python, interpreter, env, setup, parallelize, call, placements, command, folder, pipeline
model: {architecture: qwen_image}
inputs: {x: {shape: [batch]}}
