# 2:105: error: 'replicated_segments' has 0 twice
model: {python: 'nets:Net', placements: {down: {shard: 1, segments: [1, 2, 3], replicated_segments: [0, 0]}}}
inputs: {x: {shape: [batch]}}
