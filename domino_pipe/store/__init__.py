"""The case store: its Zarr layout, and its bytes."""
