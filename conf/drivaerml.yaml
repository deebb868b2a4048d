# DrivAerML (neashton/drivaerml), with the model sized for GPUs.
# Written from descriptions of the dataset: it has not met the real files. Run `inspect` first.
raw:
  geometry: "drivaer_{n}.stl"
  surface: "boundary_{n}.vtp"
  volume: "volume_{n}.vtu"  # also finds its .00.part, .01.part...
  pressure: pMeanTrim
  wall_shear: wallShearStressMeanTrim
  velocity: UMeanTrim
  turbulent_viscosity: nutMeanTrim
  pressure_units: kinematic
  shear_on: fluid
  conditions:
    inlet_velocity: 38.889
    air_density: 1.0

forces:
  area: 2.17
  length: 2.78618
  moment_center: [1.40009, 0.0, -0.3176]
  table: "force_mom_constref_{n}.csv"  # force_mom_{n}.csv is on each car's own area

data:
  grid: [32, 16, 16]
  surface_points: 16384
  volume_points: 16384
  geometry_points: 1024
  surface_neighbors: 1
  surface_box: [[-1.5, -1.4, -0.32], [5.0, 1.4, 1.4]]
  volume_box: [[-3.5, -2.25, -0.32], [8.5, 2.25, 3.0]]
  curated: {pressure_units: kinematic, inlet_velocity: 38.889, air_density: 1.0}

train: {batch_size: 8, micro_batch_size: 2, minutes: 480, learning_rate: 0.001, precision: bf16}

for_model:
  stencil:
    data: {body_grid: [241, 121, 97]}
    model:
      options: {width: 512, depth: 8, shape_features: 128, shape_lattice: [33, 13, 11], stencil_radii: [0.03, 0.06, 0.12, 0.25]}
  potential:  # the size of the published transformers. Not yet run, on this data or on a GPU.
    data: {surface_points: 8192, volume_points: 8192, flow_resolution: 96}
    model:
      members: 5
      options: {width: 256, depth: 8, tokens: 256, token_width: 128, heads: 4, probes: 4096, packed_flow: true}
    train: {micro_batch_size: 1, learning_rate: 0.002, precision: bf16}
