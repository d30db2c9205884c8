schema: 1
name: "old"
samples: 1
model:
  family: mochi_block
  config: {dim: 16, num_attention_heads: 2, attention_head_dim: 8, pooled_projection_dim: 8}
dims:
  video: 4
  text: 2
inputs:
  hidden_states: {shape: [batch, video, 16]}
  encoder_hidden_states: {shape: [batch, text, 8]}
  encoder_attention_mask: {shape: [batch, text], mask: text}
  temb: {shape: [batch, 16]}
taps: [attn1.to_q, ff]
matrix:
  layout: [{}, {sp: 2}]
