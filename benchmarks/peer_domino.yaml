# PhysicsNeMo's DoMINO on our batches, with our training and evaluation, for longer than preset ahmed_rans trains.
base: ahmed_rans
data: {grid: [32, 16, 16], body_grid: null, surface_points: 512, volume_points: 512, geometry_points: 1024, surface_neighbors: 3}
model: {factory: "benchmarks.peer_domino:shrunk"}
train: {minutes: 6, batch_size: 1, learning_rate: 0.002, weight_decay: 0, validations: 5}
