"""Scores against solved cases."""
