# PhysicsNeMo's DoMINO on our batches, with our training and evaluation, for longer than preset ahmed_rans trains.
# It has its default architecture, with layers and neighbourhoods small enough for a CPU.
base: ahmed_rans
data: {grid: [32, 16, 16], body_grid: null, surface_points: 512, volume_points: 512, geometry_points: 1024, surface_neighbors: 3}
model:
  name: domino
  options:
    num_neighbors_volume: 2
    nn_basis_functions: {base_layer: 64}
    aggregation_model: {base_layer: 64}
    position_encoder: {base_neurons: 64}
    geometry_local: {volume_neighbors_in_radius: [8, 16], surface_neighbors_in_radius: [8, 16]}
    geometry_rep:
      geo_processor: {processor_type: conv, base_filters: 4}
      geo_conv:
        base_neurons: 16
        volume_radii: [0.1, 0.5]
        volume_neighbors_in_radius: [8, 16]
        surface_radii: [0.05, 0.5]
        surface_neighbors_in_radius: [8, 16]
train: {minutes: 6, batch_size: 1, learning_rate: 0.002, weight_decay: 0, validations: 5}
