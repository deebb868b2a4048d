# Every config key of release dddf4b0. Only the upgrade steps of CHANGELOG.md may change this.
base: ahmed_rans
raw:
  folders: "run_*"
  name_prefix: ""
  geometry: ["ahmed_{n}.stl"]
  surface: "boundary_*.vtp"
  shear_file: null
  volume: "volume_{n}.vtu"
  tables: "geo_parameters_*.csv"
  case_column: null
  patches: null
  pressure: pMean
  wall_shear: wallShearStressMean
  velocity: UMean
  volume_pressure: pMean
  turbulent_viscosity: nutMean
  extra_surface_fields: [wallShearStressMean]
  extra_volume_fields: [nutMean]
  location: cells
  conditions:
    inlet_velocity: {column: inlet_velocity, reference: 40}
    air_density: {value: 1.0}
  pressure_units: kinematic
  volume_pressure_units: kinematic
  reference_pressure: 0
  shear_on: fluid
  normals: inward
  geometry_scale: 1
  mesh_scale: 1
  half_model: null
  volume_share: 0.5
  seed: 3
  drop_invalid_rows: true
  overwrite: false
  workers: 2
forces:
  area: 0.112032
  length: 1.044
  moment_center: [-0.5, 0, 0]
  drag_direction: [1, 0, 0]
  lift_direction: [0, 0, 1]
  table: "force_mom_{n}.csv"
  cd_column: cd
  cl_column: cl
data:
  mode: combined
  grid: [8, 6, 5]
  body_grid: [19, 13, 13]
  surface_points: 96
  volume_points: 96
  geometry_points: 32
  surface_neighbors: 3
  surface_sampling: area
  surface_box: [[-1.25, -0.3, 0.0], [0.05, 0.3, 0.45]]
  volume_box: [[-1.6, -0.6, 0.0], [1.2, 0.6, 0.7]]
  scaling: mean_std
  normals: outward
  seed: 1
  device: cpu
  device_budget_gb: 1
  cache_dir: null
  drop_invalid_rows: false
  curated:
    pressure_units: kinematic
    shear_on: fluid
    inlet_velocity: 30
    air_density: 1
    scaled_by_velocity: 30
    scaled_by_density: 1
split:
  train: [run_1, run_10]
  val: "run_{41..41}"
  test: null
  optional: false
  val_share: 0.2
model:
  name: stencil
  members: 2
  width: 12
  depth: 2
  stencil_radii: [0.05, 0.2]
  shape_lattice: [3, 2, 2]
  shape_features: 4
  factory: null
  options: {}
train:
  batch_size: 2
  micro_batch_size: 1
  steps: 10
  minutes: 5
  learning_rate: 0.005
  weight_decay: 0.01
  shape_noise: 0.1
  stretch: 0.02
  mirror: "y"
  precision: fp32
  compile: false
  init_from: null
  validations: 2
  checkpoint_seconds: 30
