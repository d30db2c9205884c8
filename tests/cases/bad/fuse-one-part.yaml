# 6:15: error: 'qkv' takes a list of two or more of the reference's modules, not 'q'
model: {python: "nets:Port"}
inputs: {x: {shape: [batch]}}
reference:
  model: {python: "nets:Plain"}
  fuse: {qkv: q}
