# Rebuilt from https://github.com/vllm-project/vllm-omni/pull/5287
# fault *patch=bug*: three_branches_two_caches.py:41 three_branches_two_caches.py:43
name: three-branches-two-caches
model: {python: "three_branches_two_caches.py:Net"}
inputs:
  latents: {shape: [batch, 12, 8]}
  prompt: {shape: [batch, 5, 32]}
  reference: {shape: [batch, 5, 32]}
  negative: {shape: [batch, 5, 32]}
patches:
  cache: {python: "three_branches_two_caches.py:enable_cache", options: {bug: false}, approximate: {relative_error: 0.1}}
  bug: {python: "three_branches_two_caches.py:enable_cache", options: {bug: true}, approximate: {relative_error: 0.1}}
matrix:
  batch: 1
  patch: [cache, bug]
