"""The CuPy back end: `.cu` kernels with one thread per output, and their launcher."""
