# lockstep runs infer.py on one rank and on two, and compares every module. The patch is a planted bug.
model:
  command: [python, infer.py, --dtype, "{dtype}"]
patches:
  no_gather: {args: [--no-gather]}
matrix:
  dtype: bfloat16
  patch: [none, no_gather]
  layout: {sp: 2}
expect:
  - {match: {patch: no_gather}, tap: blocks.0.1.to_out}
