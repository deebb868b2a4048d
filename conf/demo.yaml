# The cases that ship with the package, and a minute of training.
base: ahmed_rans

split:
  train: "run_{1..10}"
  val: "run_{41..44}"
  optional: true

data: {surface_points: 256, volume_points: 256}
train: {minutes: 1, validations: 10}
