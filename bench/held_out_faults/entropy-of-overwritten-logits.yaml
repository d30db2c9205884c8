# Rebuilt from https://github.com/verl-project/verl/pull/1672
# fault *bug*: entropy_of_overwritten_logits.py:52 entropy_of_overwritten_logits.py:33
name: entropy-of-overwritten-logits
model: {python: "entropy_of_overwritten_logits.py:Policy", parallelize: "entropy_of_overwritten_logits.py:parallelize"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 48]}
  labels: {shape: [batch, 12], integers: [0, 48]}
matrix:
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
