# Rebuilt from https://github.com/modelscope/ms-swift/pull/9947
# fault *bug*: log_probs_summed_outside_autograd.py:36 log_probs_summed_outside_autograd.py:37
name: log-probs-summed-outside-autograd
model:
  python: "log_probs_summed_outside_autograd.py:Policy"
  parallelize: "log_probs_summed_outside_autograd.py:parallelize"
inputs:
  ids: {shape: [batch, 12], integers: [0, 48]}
  labels: {shape: [batch, 12], integers: [0, 48]}
  advantages: {shape: [batch, 12]}
backward: {step: "log_probs_summed_outside_autograd.py:step", inputs: []}
matrix:
  batch: 2
  layout: [{tp: 2}, {tp: 2, options: {bug: true}}]
