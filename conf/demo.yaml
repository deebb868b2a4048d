# The cases that ship with the package, and under a minute of training.
base: ahmed_rans

split:
  train: "run_{1..10}"
  val: "run_{41..44}"
  optional: true

train: {minutes: 0.75, validations: 10}

for_model:
  stencil:
    model: {members: 2}
  potential:
    data: {flow_resolution: 28}
    model: {members: 1}
    train: {minutes: 0.6, validations: 4}
