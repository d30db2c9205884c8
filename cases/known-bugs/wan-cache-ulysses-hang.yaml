# diffusers 0.40.0: FirstBlockCache hangs under Ulysses, because each rank decides from its own tokens whether to skip.
# `cache` passes on one rank and times out on two. `shared_decision` has a fix, and passes on both.
model:
  python: first_block_cache.py:pipeline
  call: first_block_cache.py:call
  config:
    num_layers: 2
    num_attention_heads: 2
    attention_head_dim: 16
    in_channels: 4
    out_channels: 4
    text_dim: 16
    freq_dim: 16
    ffn_dim: 32
    rope_max_seq_len: 16
inputs:
  latents: {shape: [batch, 4, 2, 8, 8]}
  prompt_embeds: {shape: [batch, 8, 16]}
  guidance_scale: 1
  num_inference_steps: 8
  output_type: latent
steps: transformer
patches:
  cache: {python: first_block_cache.py:cache, approximate: {relative_error: 0.1}}
  shared_decision: {python: first_block_cache.py:cache_with_shared_decision, approximate: {relative_error: 0.1}}
matrix:
  patch: [cache, shared_decision]
  layout: [{}, {ulysses: 2}]
timeout: 30
