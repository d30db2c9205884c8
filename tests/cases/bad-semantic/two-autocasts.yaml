# 5:41: error: a patch can't autocast to both float16 and bfloat16
# beyond the schema: it does not follow `use`
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {a: {autocast: bf16}, b: {use: a, autocast: fp16}}
