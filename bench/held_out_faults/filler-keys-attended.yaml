# Rebuilt from https://github.com/ByteDance-Seed/VeOmni/issues/1140
# fault *bug*: filler_keys_attended.py:32 filler_keys_attended.py:34
name: filler-keys-attended
model: {python: "filler_keys_attended.py:Net", parallelize: "filler_keys_attended.py:parallelize"}
inputs:
  latents: {shape: [batch, 15, 8]}
matrix:
  batch: 2
  layout: [{ulysses: 2}, {ulysses: 2, options: {bug: true}}]
