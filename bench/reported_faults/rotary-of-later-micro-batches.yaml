# Rebuilt from https://github.com/NVIDIA/TransformerEngine/pull/536
# fault *patch=bug*: rotary_of_later_micro_batches.py:43 rotary_of_later_micro_batches.py:44
name: rotary-of-later-micro-batches
model: {python: "rotary_of_later_micro_batches.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  micro: {python: "rotary_of_later_micro_batches.py:use_micro_batches", options: {bug: false}}
  bug: {python: "rotary_of_later_micro_batches.py:use_micro_batches", options: {bug: true}}
matrix:
  batch: 4
  patch: [micro, bug]
