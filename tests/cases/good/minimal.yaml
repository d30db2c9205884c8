# No config and no matrix: the family's defaults, and one combination.
model: {family: qwen_image}
inputs:
  hidden_states: {shape: [batch, 4, 64]}
  encoder_hidden_states: {shape: [batch, 4, 3584]}
  timestep: {shape: [batch], fill: 0.5}
  img_shapes: {per_sample: [[[1, 2, 2]]]}
