"""Meshes: welding, winding, measures and refinement."""
