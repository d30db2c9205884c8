# 3:77: error: 'replicated_segments' leaves no segment to split; write 'replicated'
# beyond the schema: it compares two values
model: {python: 'nets:Net', placements: {down: {shard: 1, segments: [1, 2], replicated_segments: [0, 1]}}}
inputs: {x: {shape: [batch]}}
