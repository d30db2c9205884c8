# 4:8: error: 'batch' can't be the name of an axis: it is a key of layouts, ids or placements
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
axes: [batch]
matrix: {layout: {batch: 2}}
