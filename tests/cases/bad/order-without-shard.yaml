# 2:42: error: missing key 'shard' in the placement of 'down'
model: {python: 'nets:Net', placements: {down: {order: zigzag}}}
inputs: {x: {shape: [batch]}}
