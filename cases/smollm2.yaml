# A pretrained language model with its own weights. It needs transformers, and downloads 270 MB.
model:
  python: transformers:AutoModelForCausalLM.from_pretrained
  config: {pretrained_model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct}
  weights: own
  parallelize: dtensor
dims:
  text: {size: 12, lengths: [5, 9]}
inputs:
  input_ids: {shape: [batch, text], integers: [100, 49000]}
  attention_mask: {shape: [batch, text], mask: text, dtype: int64}
  use_cache: false
matrix:
  batch: [1, 2]
  padding: [keep, trim]
  layout: [{}, {tp: 3}]
  exclude: [{batch: 1, layout: {tp: 3}}]
