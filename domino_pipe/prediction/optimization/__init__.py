"""Improves a shape by following the model's gradient."""
