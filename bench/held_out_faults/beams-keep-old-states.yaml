# Rebuilt from https://github.com/huggingface/transformers/issues/46612
# fault *patch=bug*: beams_keep_old_states.py:42 beams_keep_old_states.py:28
name: beams-keep-old-states
model: {python: "beams_keep_old_states.py:BeamSearch"}
inputs:
  ids: {shape: [batch, 4], integers: [0, 40]}
patches:
  cache: {python: "beams_keep_old_states.py:enable_cache", options: {bug: false}}
  bug: {python: "beams_keep_old_states.py:enable_cache", options: {bug: true}}
matrix:
  batch: 2
  patch: [cache, bug]
