"""PhysicsNeMo's curated formats."""
