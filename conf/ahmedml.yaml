# AhmedML (neashton/ahmedml).
# The surface's field names and signs are those of seven real, decimated runs. The volume and the force tables are from
# descriptions of the dataset. Run `inspect` first.
raw:
  geometry: "ahmed_{n}.stl"
  surface: "boundary_{n}.vtp"
  volume: "volume_{n}.vtu"
  pressure: pMean
  wall_shear: wallShearStressMean
  velocity: UMean
  turbulent_viscosity: null  # unconfirmed: the files may hold nutMean
  pressure_units: kinematic
  shear_on: fluid
  conditions:
    inlet_velocity: 1.0
    air_density: 1.0

forces:
  area: 0.112
  table: "force_mom_{n}.csv"  # force_mom_varref_{n}.csv is on each body's own area

data:
  grid: [32, 16, 16]
  geometry_points: 1024
  surface_neighbors: 1
  curated: {pressure_units: kinematic, inlet_velocity: 1.0, air_density: 1.0}

train: {batch_size: 4, minutes: 120}

for_model:
  stencil:
    data: {body_grid: [145, 73, 73]}
  potential:  # the size of the published transformers. Not yet run, on this data or on a GPU.
    data: {surface_points: 8192, volume_points: 8192, flow_resolution: 96}
    model:
      members: 5
      options: {width: 256, depth: 8, tokens: 256, token_width: 128, heads: 4, probes: 4096, packed_flow: true}
    train: {micro_batch_size: 1, learning_rate: 0.002, precision: bf16}
