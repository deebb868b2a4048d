"""Readers of solver output. Only these modules need VTK."""
