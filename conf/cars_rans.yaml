# Steady RANS around free-form cars: a whole STL, and the half with y >= 0 of the surface and the volume.
raw:
  geometry: ["car_{n}.stl", "car_*.stl"]
  surface: "boundary_*.vtp"
  volume: "volume_*.vtu"
  tables: "setup_*.csv"
  pressure: pMean
  wall_shear: wallShearStressMean
  velocity: UMean
  turbulent_viscosity: nutMean
  extra_volume_fields: [kMean]  # learnt with data.extra_targets=[kMean]
  pressure_units: kinematic
  half_model: "y"
  conditions:
    inlet_velocity: {column: inlet_velocity, reference: 40}
    air_density: 1.0

forces:
  area: 0.112032
  length: 1.0
  table: ["force_mom_{n}.csv"]

data:
  grid: [32, 16, 16]
  surface_points: 128
  volume_points: 128
  geometry_points: 256
  surface_neighbors: 1
  surface_box: [[-1.25, -0.3, -0.02], [0.05, 0.3, 0.5]]
  volume_box: [[-1.6, -0.6, 0.0], [1.2, 0.6, 0.7]]

split:
  train: "run_{1..80}"
  val: "run_{81..96}"
  optional: true

train:
  batch_size: 4
  steps: 2600
  mirror: "y"

for_model:
  meshgraphnet:
    data: {surface_points: 1024, volume_points: 1024}  # a halo needs room
  stencil:
    model: {members: 6}
  potential:
    data: {surface_points: 192, volume_points: 192, surface_sampling: uniform, flow_resolution: 46}
    model:
      members: 8
      options: {width: 96, depth: 3, tokens: 32, token_width: 32, heads: 2, probes: 128}
    train: {steps: 1700, learning_rate: 0.01, validations: 2, mirror: null}  # each car is its own mirror image
