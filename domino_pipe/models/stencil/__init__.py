"""The network `stencil`."""
