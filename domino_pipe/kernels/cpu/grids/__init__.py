"""Kernels for fields on the grid of the potential flow."""
