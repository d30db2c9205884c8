# 4:8: error: 'a=b' can't be the name of an axis: it must be a letter followed by letters, digits and '_', all in ASCII
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
axes: [a=b]
matrix: {layout: {a=b: 2}}
