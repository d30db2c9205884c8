# Rebuilt from https://github.com/vllm-project/vllm-omni/pull/1729
# fault *bug*: noise_differs_by_rank.py:43 noise_differs_by_rank.py:44
name: noise-differs-by-rank
model: {python: "noise_differs_by_rank.py:Sampler", parallelize: "noise_differs_by_rank.py:parallelize"}
inputs:
  latents: {shape: [batch, 6, 8]}
matrix:
  batch: 2
  layout: [{sp: 2}, {sp: 2, options: {bug: true}}]
