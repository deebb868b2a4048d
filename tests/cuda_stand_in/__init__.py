"""CUDA without a GPU: the `.cu` files compiled for the host, under a strict stand-in for CuPy."""
