# 6:28: error: the mask differs from sample to sample, so the shape needs 'batch'
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
dims: {text: {size: 8, lengths: [2, 6]}}
inputs:
  x: {shape: [text], mask: text}
