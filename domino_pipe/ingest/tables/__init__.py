"""Reads flow conditions and references from tables."""
