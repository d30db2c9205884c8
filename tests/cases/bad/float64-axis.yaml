# 4:17: error: 'dtype' takes one of float32, bfloat16, float16, not 'float64'
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
matrix: {dtype: float64}
