# 4:14: error: 'rows' can't be the name of an axis: it is listed twice
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
axes: [rows, rows]
matrix: {layout: {rows: 2}}
