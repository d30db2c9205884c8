model:
  python: nets.vision:Net.from_config
  weights: own
  interpreter: python3
  env: {PYTHONPATH: "${NOT_SET_ANYWHERE:-lib}", LEVEL: 3}
  setup: nets:setup
  parallelize: nets:shard
  call: nets:call
  placements:
    "*.down": partial
    "*.gate_up": {shard: -1, segments: [1, 1]}
    output: {sp: {shard: 1}, tp: replicated, sample_axis: 0, padded_axis: 1, padded_dims: [text, image]}
    rope: {sample_axis: none, padded_axis: none}
dims: {text: {size: 8, lengths: [2, 6]}, image: 4}
inputs: nets:inputs
patches:
  fused: {python: "nets:fuse", env: {FUSE: 1}}
reference:
  model: {python: "plain:Net", config: {eager: true}}
  rename: {layers.*: blocks.*}
  fuse: {qkv: [to_q, to_k, to_v]}
matrix:
  patch: [none, fused]
  layout: [{tp: 2}, {tp: 2, options: {overlap: true}}, {tp: 2, sp: 2, options: {plan: {up: colwise}}}]
  exclude: [{patch: fused, layout: {tp: 2, options: {overlap: true}}}]
