# 3:99: error: 'replicated_segments' takes an integer from 0 to 1, not '2'
# beyond the schema: it compares two values
model: {python: 'nets:Net', placements: {down: {shard: 1, segments: [1, 2], replicated_segments: [2]}}}
inputs: {x: {shape: [batch]}}
