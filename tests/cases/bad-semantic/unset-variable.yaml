# 5:12: error: the variable 'LOCKSTEP_NO_SUCH_VARIABLE' is not set
# beyond the schema: it depends on the environment
model:
  family: qwen_image
  weights: ${LOCKSTEP_NO_SUCH_VARIABLE}/model
inputs: {x: {shape: [batch]}}
