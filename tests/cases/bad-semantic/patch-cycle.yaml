# 5:33: error: patches can't use each other in a circle: a -> b -> a
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {a: {use: b}, b: {use: a}}
