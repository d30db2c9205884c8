# 4:35: error: 'options' takes a mapping, not 'mine'
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
matrix: {layout: {tp: 2, options: mine}}
