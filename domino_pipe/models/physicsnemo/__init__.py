"""PhysicsNeMo's networks."""
