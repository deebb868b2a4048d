"""The surrogate network."""
