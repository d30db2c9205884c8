model:
  python: nets:Net
  parallelize: nets:shard
  placements:
    "*.norm": {shard: 1, order: zigzag}
    "*.attn": {rows: {shard: 1, segments: [3, 8], replicated_segments: [0], order: striped}, ep: partial}
inputs: {x: {shape: [batch]}}
axes: [rows, columns]
matrix:
  layout: [{cfg: 2, rows: 2}, {rows: 2, columns: 2}, {pp: 2, ep: 2, tp: 2}, {dp: 2, fsdp: 2}]
  exclude: [{layout: {cfg: "*", rows: 2}}]
expect: [{match: {layout: {columns: "*"}}}]
