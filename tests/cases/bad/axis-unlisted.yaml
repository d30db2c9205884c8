# 4:24: error: unknown key 'rows' in a layout; expected one of dp, ring, ulysses, sp, tp, cfg, pp, ep, fsdp, tp_sequence, options
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
matrix: {layout: [{}, {rows: 2}]}
