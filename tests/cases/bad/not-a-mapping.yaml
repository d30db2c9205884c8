# 2:1: error: a case is a mapping with 'model' and 'inputs'
- model
