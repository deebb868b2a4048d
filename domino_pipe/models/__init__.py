"""The model contract, the built-in network, and adapters for PhysicsNeMo's."""
