# 4:27: error: unknown dtype 'bflaot16'; did you mean 'bfloat16'?
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {dtype: [float32, bflaot16]}
expect: [{match: {dtype: bfloat16}}]
