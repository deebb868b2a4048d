"""The potential flow around a shape, as a smooth function of its vertices."""
