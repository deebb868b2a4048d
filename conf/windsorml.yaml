# WindsorML (neashton/windsorml). +y is up, the flow is yawed by -2.5 degrees, and surface fields lie on points.
# Written from descriptions of the dataset: it has not met the real files. Run `inspect` first.
raw:
  geometry: "windsor_{n}.stl"
  surface: "boundary_{n}.vtu"
  volume: "volume_{n}.vtu"
  pressure: cpavg
  wall_shear: [cfxavg, cfyavg, cfzavg]
  pressure_units: coefficient
  shear_on: wall
  velocity: [velocityxavg, velocityyavg, velocityzavg]
  volume_pressure: pressureavg
  # pressureavg is absolute: in run 1 it spans 33,105 to 38,448. The gauge, speed and density are the dataset's nominal
  # references, as FluidsBench gives them from arXiv 2407.19320. They scale the volume's fields, and not Cd.
  volume_pressure_units: pascal
  reference_pressure: 37330.4
  conditions:
    inlet_velocity: 40.0
    air_density: 1.31

forces:
  area: 0.112
  lift_direction: [0.0, 1.0, 0.0]
  table: "force_mom_{n}.csv"  # others' integrals miss its drag by up to 2.9%

data:
  grid: [32, 16, 16]
  geometry_points: 1024
  surface_neighbors: 1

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
