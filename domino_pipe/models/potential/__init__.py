"""The network `potential`."""
