# 4:21: error: the reference runs one sample at a time, so it can't use 'fsdp'
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
reference: {layout: {fsdp: 2}}
