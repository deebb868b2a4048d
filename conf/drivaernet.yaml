# DrivAerNet++ (Harvard Dataverse; CC BY-NC). One folder tree per quantity; surface fields lie on points.
# The tables' headers are those of the real files; the meshes' layout is from descriptions. Run `inspect` first.
raw:
  folders: null
  name_prefix: DrivAer_
  geometry: null  # unconfirmed: the STLs' layout. The surface mesh serves as the geometry.
  surface: "*PressureVTK/*/{case}.vtk"
  shear_file: "WallShearStressVTK*/*/{case}.vtk"
  volume: "CFD/*/{case}.vtk"
  pressure: p
  wall_shear: wallShearStress
  velocity: U
  pressure_units: kinematic
  shear_on: fluid  # unconfirmed: OpenFOAM's sign is assumed
  half_model: "y"  # the E_* volumes are reported to be halves; whatever is whole is left alone
  conditions:
    inlet_velocity: 30.0
    air_density: 1.184

forces:
  # Each body's own frontal area, measured here. For the dataset's own figures, set raw.tables to its table of areas
  # (`Car Design,Frontal Area (m²)`), and area to "Frontal Area (m²)". That table has 8,007 rows, so it lacks some cars.
  area: null
  # Set `table` to its table of drags (`ID,Drag_Value`, 8,121 rows, no lift) to check Cd against it.
  cd_column: Drag_Value

data:
  grid: [32, 16, 16]
  geometry_points: 1024
  surface_neighbors: 1

train: {batch_size: 8, minutes: 480}

for_model:
  stencil:
    data: {body_grid: [145, 73, 73]}
  potential:  # the size of the published transformers. Not yet run, on this data or on a GPU.
    data: {surface_points: 8192, volume_points: 8192, flow_resolution: 96}
    model:
      members: 5
      options: {width: 256, depth: 8, tokens: 256, token_width: 128, heads: 4, probes: 4096, packed_flow: true}
    train: {micro_batch_size: 1, learning_rate: 0.002, precision: bf16}
