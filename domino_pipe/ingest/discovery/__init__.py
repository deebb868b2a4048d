"""Finds the raw cases and their files."""
