"""Findings about raw files, stores and runs."""
