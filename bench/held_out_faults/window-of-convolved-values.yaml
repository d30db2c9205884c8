# Rebuilt from https://github.com/state-spaces/mamba/pull/1027
# fault *patch=bug*: window_of_convolved_values.py:35 window_of_convolved_values.py:37
name: window-of-convolved-values
model: {python: "window_of_convolved_values.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  cache: {python: "window_of_convolved_values.py:enable_cache", options: {bug: false}}
  bug: {python: "window_of_convolved_values.py:enable_cache", options: {bug: true}}
matrix:
  batch: 2
  patch: [cache, bug]
