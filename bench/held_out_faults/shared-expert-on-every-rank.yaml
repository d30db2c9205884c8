# Rebuilt from https://github.com/sgl-project/sglang/pull/31476
# fault *bug*: shared_expert_on_every_rank.py:47 shared_expert_on_every_rank.py:48
name: shared-expert-on-every-rank
model: {python: "shared_expert_on_every_rank.py:build", parallelize: "shared_expert_on_every_rank.py:parallelize"}
inputs:
  input: {shape: [batch, 12, 32]}
matrix:
  batch: 2
  layout: [{ep: 2}, {ep: 2, options: {bug: true}}]
