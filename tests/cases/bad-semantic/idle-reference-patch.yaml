# 6:20: error: patch 'whole' needs 'tp' in the reference's layout
# beyond the schema: the check compares one value with another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {whole: {dense: txt_in}}
reference: {patch: whole}
