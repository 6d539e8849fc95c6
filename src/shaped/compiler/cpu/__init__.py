"""Lowering kernels to vectorised, threaded code for the CPU, and running it."""
