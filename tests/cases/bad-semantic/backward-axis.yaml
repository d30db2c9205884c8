# 5:24: error: unknown axis 'ulyses'; did you mean 'ulysses'?
# beyond the schema: the case's own `axes` may be named here too
model: {python: 'nets:Net'}
inputs: {x: {shape: [batch]}}
backward: {unreduced: [ulyses]}
