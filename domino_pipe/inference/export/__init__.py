"""Writes predicted fields as VTK files."""
