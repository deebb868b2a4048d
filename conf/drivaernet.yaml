# DrivAerNet++ (Harvard Dataverse; CC BY-NC). One folder tree per quantity; surface fields lie on points.
# Written from descriptions of the dataset: it has not met the real files. Run `inspect` first.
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
  # Each body's own frontal area, measured here. For the dataset's own figures, whose file and column names are
  # unconfirmed, set raw.tables to that CSV and put the column's name here.
  area: null

data:
  grid: [32, 16, 16]
  body_grid: [145, 73, 73]
  geometry_points: 1024
  surface_neighbors: 1

train: {batch_size: 8, minutes: 480}
