"""The formats that VTK opens."""
