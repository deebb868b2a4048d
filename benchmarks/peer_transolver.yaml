# PhysicsNeMo's class on our batches, with our training and evaluation, shrunk for a CPU.
base: cars_rans
data: {surface_points: 512, volume_points: 512, surface_sampling: uniform}
model:
  name: transolver
  options: {n_layers: 4, n_hidden: 64, n_head: 4, slice_num: 32}
train: {minutes: 13.5, batch_size: 2, learning_rate: 0.003, validations: 4}
