# 6:19: error: unknown key 'row' in a layout; did you mean 'rows'?
# beyond the schema: it refers to another key
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
axes: [rows]
matrix: {layout: {row: 2}}
