"""LLVM IR for the arithmetic inside kernels, the same for every target."""
