# 2:66: error: unknown order 'zigzig'; did you mean 'zigzag'?
model: {python: 'nets:Net', placements: {down: {shard: 1, order: zigzig}}}
inputs: {x: {shape: [batch]}}
