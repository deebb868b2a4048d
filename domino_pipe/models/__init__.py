"""The model contract, and the built-in network."""
