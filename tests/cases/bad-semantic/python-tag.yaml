# 5:6: error: the YAML tag '!!python/tuple' is not supported
# beyond the schema: the error is in the YAML, before there is a value to validate
model: {family: qwen_image}
inputs:
  x: !!python/tuple [1, 2]
