# 2:42: error: missing key 'segments' in the placement of 'down'
model: {python: 'nets:Net', placements: {down: {shard: 1, replicated_segments: [0]}}}
inputs: {x: {shape: [batch]}}
