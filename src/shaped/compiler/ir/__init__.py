"""The typed IR: buffers, loop nests over them, and the kernels that a device runs."""
