# Steady RANS around Ahmed-type bodies, in AhmedML's layout, with a model that trains on a laptop.
raw:
  geometry: ["ahmed_{n}.stl", "ahmed_*.stl", "*.stl", "*.obj"]
  surface: ["boundary_*.pvtp", "boundary_*.vtp", "boundary_*.vtu", "boundary_*.vtk"]
  volume: ["volume_*.pvtu", "volume_*.vtu", "volume_*.vtk"]
  tables: "geo_parameters_*.csv"
  pressure: pMean
  wall_shear: wallShearStressMean
  velocity: UMean
  turbulent_viscosity: nutMean
  pressure_units: kinematic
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
  surface_box: [[-1.25, -0.3, 0.0], [0.05, 0.3, 0.45]]
  volume_box: [[-1.6, -0.6, 0.0], [1.2, 0.6, 0.7]]

split:
  train: "run_{1..40}"
  val: "run_{41..48}"
  optional: true

train:
  batch_size: 4
  steps: 2600  # a few minutes on one core; more steps memorise 40 shapes
  mirror: "y"

for_model:
  meshgraphnet:
    data: {surface_points: 1024, volume_points: 1024}  # a halo needs room
  stencil:
    model: {members: 6}
  potential:
    data: {surface_points: 192, volume_points: 192, surface_sampling: uniform, flow_resolution: 46}
    model:
      members: 5
      options: {width: 64, depth: 3, tokens: 16, token_width: 32, heads: 2, probes: 128}
    train: {steps: 1000, learning_rate: 0.01, validations: 2}
