# Rebuilt from https://github.com/sgl-project/sglang/pull/28418
# fault *patch=bug*: fp8_scale_rounded_late.py:41 fp8_scale_rounded_late.py:42
name: fp8-scale-rounded-late
model: {python: "fp8_scale_rounded_late.py:Net"}
inputs:
  ids: {shape: [batch, 12], integers: [0, 50]}
patches:
  fp8: {python: "fp8_scale_rounded_late.py:use_fp8", options: {bug: false}, approximate: {relative_error: 0.05}}
  bug: {python: "fp8_scale_rounded_late.py:use_fp8", options: {bug: true}, approximate: {relative_error: 0.05}}
matrix:
  batch: 2
  patch: [fp8, bug]
