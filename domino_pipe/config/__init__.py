"""Typed settings, and how presets, files and overrides fill them."""
