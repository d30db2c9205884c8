model:
  command: [python, infer.py, --seed, "{seed}", --steps, 4, "--dtype={dtype}", --rows, "{rows}", '{"a": "{{b}}"}', ""]
  folder: ..
  env: {A: 1}
axes: [rows]
backward: {unreduced: [sp]}
reference: {model: {command: [python, -m, plain, "{seed}", "{dtype}"]}}
patches:
  fused: {args: [--fused, "{ranks}"]}
  half: {use: [fused], precision: bfloat16}
matrix: {seed: [0, 1], dtype: [float32, bfloat16], patch: [none, half], layout: [{dp: 2}, {rows: 2}]}
