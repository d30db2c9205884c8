# 2:48: error: unknown placement 'partal'; did you mean 'partial'?
model: {python: 'nets:Net', placements: {down: partal}}
inputs: {x: {shape: [batch]}}
