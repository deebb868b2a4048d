"""The NumPy back end: Numba kernels that release the GIL, run on our own threads."""
