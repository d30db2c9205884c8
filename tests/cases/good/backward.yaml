model: {python: "nets:Net"}
inputs: {x: {shape: [batch, 4]}}
axes: [rows]
backward: {step: "nets:step", unreduced: [dp, rows], inputs: x}
