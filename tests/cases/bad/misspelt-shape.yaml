# 4:7: error: unknown key 'shap' in input 'x'; did you mean 'shape'?
model: {family: qwen_image}
inputs:
  x: {shap: [batch]}
matrix: {batch: 2}
