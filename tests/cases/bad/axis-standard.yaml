# 4:8: error: 'pp' can't be the name of an axis: every case has that axis already
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
axes: [pp]
matrix: {layout: {pp: 2}}
