# 6:20: error: patch 'whole' needs 'tp' in the reference's layout
# beyond the schema: it takes one value held against another
model: {family: qwen_image}
inputs: {x: {shape: [batch]}}
patches: {whole: {dense: txt_in}}
reference: {patch: whole}
