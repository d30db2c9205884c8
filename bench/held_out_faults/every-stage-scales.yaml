# Rebuilt from https://github.com/deepspeedai/DeepSpeed/pull/8154
# fault *bug*: every_stage_scales.py:53 every_stage_scales.py:54
name: every-stage-scales
model: {python: "every_stage_scales.py:Net", parallelize: "every_stage_scales.py:parallelize"}
inputs:
  x: {shape: [batch, 12, 32]}
  target: {shape: [batch, 12, 32]}
backward: {step: "every_stage_scales.py:step", inputs: []}
matrix:
  batch: 2
  layout: [{pp: 2}, {pp: 2, options: {bug: true}}]
